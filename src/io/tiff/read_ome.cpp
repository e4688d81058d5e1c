#include <map>
#include <pugixml.hpp>
#include <set>

#include "io/allocation_watch.hpp"
#include "io/limits.hpp"
#include "io/record.hpp"
#include "io/tiff/ome.hpp"
#include "io/units.hpp"

namespace tilewise::tiff {
namespace {

namespace fs = std::filesystem;
using Node = pugi::xml_node;

constexpr Index kMostPlanesListed = 16 * kMostDirectories;

// Whatever their namespace's prefix.
std::vector<Node> children(Node parent, std::string_view name) {
  std::vector<Node> found;
  for (const Node node : parent.children()) {
    const std::string_view full = node.name();
    if (full.substr(full.find(':') + 1) == name) found.push_back(node);
  }
  return found;
}

Node child(Node parent, std::string_view name) {
  const std::vector<Node> found = children(parent, name);
  return found.empty() ? Node() : found.front();
}

Index count_of(Node node, const char* name, Index otherwise) {
  return std::clamp<Index>(node.attribute(name).as_llong(otherwise), 0, INT32_MAX);
}

bool parse(pugi::xml_document& xml, std::string_view content, const File& file) {
  if (std::ssize(content) > kLargestXml) {
    throw Unreadable(text("{}: its OME-XML is over {}, which is the limit; split the data set",
                          file.name(), format_bytes(kLargestXml)));
  }
  const bool is_xml =
      xml.load_buffer(content.data(), content.size(), pugi::parse_default, pugi::encoding_utf8);
  check_allocations();
  return is_xml;
}

// The files of a data set, which lie in one folder.
class Files {
 public:
  Files(Directories& own, Node root) : own_(own), uuid_(root.attribute("UUID").value()) {
    std::set<std::string_view> names;
    for (const Node image : children(root, "Image")) {
      for (const Node block : children(child(image, "Pixels"), "TiffData"))
        names.insert(child(block, "UUID").attribute("FileName").value());
    }
    alone_ = uuid_.empty() && names.size() == 1;
  }

  fs::path beside(const std::string& name) {
    return paths_.emplace_back(fs::path(own_.file()->name()).parent_path() /
                               fs::path(name).filename());
  }

  // The file may have been renamed since it named itself.
  Directories& named_by(Node reference) {
    const std::string name = reference.attribute("FileName").value();
    if (name.empty() || alone_ || (!uuid_.empty() && reference.child_value() == uuid_)) return own_;
    if (const auto known = others_.find(name); known != others_.end()) return known->second;
    return others_.emplace(name, std::make_shared<const File>(File::open(beside(name))))
        .first->second;
  }

  const std::vector<fs::path>& paths() const { return paths_; }

 private:
  Directories& own_;
  std::string uuid_;
  bool alone_;  // The data set is one file, whatever it calls it.
  std::map<std::string, Directories> others_;
  std::vector<fs::path> paths_ = {own_.file()->name()};
};

// A file may leave the description of the data set to another.
bool load_metadata_file(pugi::xml_document& xml, const fs::path& path) {
  const File file = File::open(path);
  std::string content(std::min(file.size(), kLargestXml + 1), '\0');
  file.read(0,
            std::as_writable_bytes(std::span(content).first(std::min<size_t>(content.size(), 2))));
  if (content.starts_with("II") || content.starts_with("MM"))
    return parse(xml, Handle::reading(file).text(TIFFTAG_IMAGEDESCRIPTION), file);
  file.read(0, std::as_writable_bytes(std::span(content)));
  return parse(xml, content, file);
}

// Which plane is which, by its number in the order of the file.
class PlaneOrder {
 public:
  PlaneOrder(Node pixels, int samples) {
    std::string_view order = pixels.attribute("DimensionOrder").as_string();
    if (!std::ranges::is_permutation(order, std::string_view("XYZCT"))) order = "XYZCT";
    for (const char axis : order) {
      if (axis == 'X' || axis == 'Y') continue;
      const Index stated = count_of(pixels, text("Size{}", axis).c_str(), 1);
      const Index size = std::max<Index>(axis == 'C' ? stated / samples : stated, 1);
      sides_[axis] = {size, planes_};
      planes_ *= size;
      if (planes_ > INT32_MAX) fail(Fault::input, "it states over 2^31 planes");
    }
  }

  Index planes() const { return planes_; }
  Index size(char axis) const { return sides_.at(axis).size; }
  Index index(char axis, Index plane) const { return plane / sides_.at(axis).step % size(axis); }
  Index first_of(Node block) const {
    Index plane = 0;
    for (const auto& [axis, side] : sides_)
      plane += std::min(count_of(block, text("First{}", axis).c_str(), 0), side.size) * side.step;
    return plane;
  }

 private:
  struct Side {
    Index size;
    Index step;
  };
  std::map<char, Side> sides_;
  Index planes_ = 1;
};

class Blocks {
 public:
  Blocks(Node pixels, Files& files) : nodes_(children(pixels, "TiffData")), files_(files) {
    if (nodes_.empty()) nodes_.emplace_back();  // Then the planes are all the pages.
  }

  PagePtr first_page() { return file_of(nodes_[0]).page(count_of(nodes_[0], "IFD", 0)); }

  // Opens only the files that hold this time point.
  std::vector<PagePtr> pages(const PlaneOrder& order, Index time) {
    if (order.size('Z') * order.size('C') > kMostDirectories)
      fail(Fault::input, "it states over {} planes", kMostDirectories);
    std::vector<PagePtr> found(order.size('Z') * order.size('C'));
    Index listed = 0;
    for (const Node block : nodes_) {
      const bool counted =
          !block.attribute("IFD").empty() || !block.attribute("PlaneCount").empty();
      const Index first = order.first_of(block);
      const Index count =
          std::min(counted ? count_of(block, "PlaneCount", 1) : file_of(block).size(),
                   order.planes() - first);
      listed += std::max<Index>(count, 0);
      if (listed > kMostPlanesListed)
        fail(Fault::input, "it lists over {} planes", kMostPlanesListed);
      for (Index plane = first; plane < first + count; ++plane) {
        if (order.index('T', plane) != time) continue;
        found[order.index('Z', plane) * order.size('C') + order.index('C', plane)] =
            file_of(block).page(count_of(block, "IFD", 0) + plane - first);
      }
    }
    return found;
  }

 private:
  Directories& file_of(Node block) { return files_.named_by(child(block, "UUID")); }

  std::vector<Node> nodes_;
  Files& files_;
};

double length_of(Node node, const std::string& name, const char* usual_unit) {
  const double length =
      node.attribute(name.c_str()).as_double() *
      micrometres_in(node.attribute((name + "Unit").c_str()).as_string(usual_unit));
  return std::isfinite(length) ? length : 0;
}

void describe(Node root, Node pixels, ArrayInfo& info) {
  info.channel_names.clear();
  for (const Node channel : children(pixels, "Channel"))
    info.channel_names.emplace_back(channel.attribute("Name").value());
  if (std::ssize(info.channel_names) != info.channels) info.channel_names.clear();
  Triple origin{};
  for (const int a : kAxes) {
    const char axis = "ZYX"[a];
    const double spacing = checked_spacing(length_of(pixels, text("PhysicalSize{}", axis), "um"));
    if (spacing > 0) info.spacing[a] = spacing;
    origin[a] = length_of(child(pixels, "Plane"), text("Position{}", axis), "");
  }
  if (!info.placement.has_world()) info.placement = Placement::on_stage(info.spacing, origin);
  for (const Node comment : children(child(root, "StructuredAnnotations"), "CommentAnnotation"))
    apply_record(child(comment, "Value").child_value(), info);
}

}  // namespace

bool is_ome(std::string_view description) {
  return description.find("openmicroscopy.org") != std::string::npos &&
         description.find("OME") != std::string::npos && !description.starts_with("ImageJ") &&
         description.find('<') < 8;
}

std::optional<Series> read_ome(Directories& directories, std::string_view description,
                               const OpenOptions& options) {
  const std::string& name = directories.file()->name();
  pugi::xml_document xml;
  if (!parse(xml, description, *directories.file())) return std::nullopt;
  Files files(directories, xml.document_element());
  const std::string other =
      child(xml.document_element(), "BinaryOnly").attribute("MetadataFile").value();
  if (!other.empty() && !load_metadata_file(xml, files.beside(other))) return std::nullopt;

  const std::vector<Node> images = children(xml.document_element(), "Image");
  if (images.empty()) return std::nullopt;
  const Node pixels = child(images[chosen_series(options, std::ssize(images), name)], "Pixels");
  Blocks blocks(pixels, files);
  const Page::Format format = blocks.first_page()->format;
  if (format.extent != Extent{1, count_of(pixels, "SizeY", 0), count_of(pixels, "SizeX", 0)})
    return std::nullopt;

  const PlaneOrder order(pixels, format.samples);
  // A palette in an OME-TIFF only says how to show a channel.
  const Stack stack{blocks.pages(order, chosen_time(options, order.size('T'), name)),
                    static_cast<int>(order.size('C')),
                    options.raw || format.photometric == PHOTOMETRIC_PALETTE};
  const auto missing = std::ranges::count(stack.pages, nullptr);
  Series series("ome-tiff", stack, directories);
  if (missing > 0) {
    series.source.warnings.push_back(
        text("{}: {} of its planes were never written, and take the background", name, missing));
  }
  series.source.storage.series = std::ssize(images);
  series.source.storage.time_points = order.size('T');
  series.info.sources = files.paths();
  describe(xml.document_element(), pixels, series.info);
  return series;
}

}  // namespace tilewise::tiff
