#include <map>
#include <pugixml.hpp>
#include <set>

#include "core/units.hpp"
#include "io/allocation_watch.hpp"
#include "io/limits.hpp"
#include "io/record.hpp"
#include "io/tiff/ome.hpp"

namespace tilewise::tiff {
namespace {

namespace fs = std::filesystem;
using Node = pugi::xml_node;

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

  // Empty for the file itself, which may have been renamed since it named itself.
  std::string name_in(Node reference) const {
    const bool is_own = alone_ || (!uuid_.empty() && reference.child_value() == uuid_);
    return is_own ? "" : reference.attribute("FileName").value();
  }

  Directories& open(const std::string& name) {
    if (name.empty()) return own_;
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

// The file and the directory of each plane that the XML lists.
class PlaneTable {
 public:
  PlaneTable(Node pixels, const PlaneOrder& order, Files& files)
      : groups_(order.size('C')), planes_each_(order.size('Z') * groups_) {
    if (planes_each_ > kMostDirectories)
      fail(Fault::input, "it states over {} planes", kMostDirectories);
    for (const Node block : blocks_of(pixels)) {
      const std::string name = files.name_in(child(block, "UUID"));
      if (names_.empty() || names_.back() != name) names_.push_back(name);
      const bool counted =
          !block.attribute("IFD").empty() || !block.attribute("PlaneCount").empty();
      const Index first = order.first_of(block);
      const Index count =
          std::min(counted ? count_of(block, "PlaneCount", 1) : files.open(name).size(),
                   order.planes() - first);
      if (std::ssize(entries_) + count > kMostDirectories)
        fail(Fault::input, "it lists over {} planes", kMostDirectories);
      for (Index plane = first; plane < first + count; ++plane) {
        entries_.push_back({order.index('T', plane),
                            order.index('Z', plane) * groups_ + order.index('C', plane),
                            names_.size() - 1, count_of(block, "IFD", 0) + plane - first});
      }
    }
    std::ranges::stable_sort(entries_, {}, &Entry::time);
  }

  // Without any, the planes are all the pages.
  static std::vector<Node> blocks_of(Node pixels) {
    const std::vector<Node> blocks = children(pixels, "TiffData");
    return blocks.empty() ? std::vector<Node>(1) : blocks;
  }

  Index size() const { return std::ssize(entries_); }
  const std::vector<std::string>& file_names() const { return names_; }

  // Opens only the files that hold this time point.
  Stack stack_at(Directories& own, Index time, bool raw) const {
    Files files(own, {});
    Stack stack{std::vector<PagePtr>(planes_each_), static_cast<int>(groups_), raw};
    for (const Entry& entry : std::ranges::equal_range(entries_, time, {}, &Entry::time))
      stack.pages[entry.place] = files.open(names_[entry.file]).page(entry.directory);
    return stack;
  }

 private:
  struct Entry {
    Index time;
    Index place;  // In the stack.
    size_t file;
    Index directory;
  };

  Index groups_;
  Index planes_each_;
  std::vector<std::string> names_;
  std::vector<Entry> entries_;
};

double length_of(Node node, const std::string& name, const char* usual_unit) {
  const double length =
      node.attribute(name.c_str()).as_double() *
      micrometres_in(node.attribute((name + "Unit").c_str()).as_string(usual_unit));
  return std::isfinite(length) ? length : 0;
}

void read_channels(Node pixels, ArrayInfo& info) {
  const std::vector<Node> channels = children(pixels, "Channel");
  info.bands.clear();
  for (int c = 0; c < info.channels && std::ssize(channels) == info.channels; ++c) {
    info.edit_band(c).name = channels[c].attribute("Name").value();
    const auto colour = channels[c].attribute("Color");
    const auto [opacity, blue, green, red] =
        std::bit_cast<std::array<uint8_t, 4>>(static_cast<uint32_t>(colour.as_llong()));
    if (!colour.empty()) info.edit_band(c).colour = {red, green, blue};
  }
}

// A GeoTIFF's own position goes first.
void read_position(Node pixels, ArrayInfo& info) {
  if (info.placement.world().kind == World::Kind::map) return;
  Triple spacing = info.spacing();
  Triple origin{};
  Triple units{};
  for (const int a : kAxes) {
    const std::string size = text("PhysicalSize{}", "ZYX"[a]);
    if (const double stated = checked_spacing(length_of(pixels, size, "um")); stated > 0)
      spacing[a] = stated;
    units[a] = micrometres_in(pixels.attribute((size + "Unit").c_str()).value());
    origin[a] = length_of(child(pixels, "Plane"), text("Position{}", "ZYX"[a]), "");
  }
  info.placement = Placement(Placement::on_stage(spacing, origin).world().in_units(units));
}

void describe(Node root, Node pixels, ArrayInfo& info) {
  read_channels(pixels, info);
  read_position(pixels, info);
  info.time.step = pixels.attribute("TimeIncrement").as_double();
  if (info.time.step > 0)
    info.time.seconds = seconds_in(pixels.attribute("TimeIncrementUnit").as_string("s"));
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
  const Node first = PlaneTable::blocks_of(pixels).front();
  const Page::Format format =
      files.open(files.name_in(child(first, "UUID"))).page(count_of(first, "IFD", 0))->format;
  if (format.extent != Extent{1, count_of(pixels, "SizeY", 0), count_of(pixels, "SizeX", 0)})
    return std::nullopt;

  const PlaneOrder order(pixels, format.samples);
  // A palette in an OME-TIFF only says how to show a channel.
  const bool raw = options.raw || format.photometric == PHOTOMETRIC_PALETTE;
  const auto table = std::make_shared<const PlaneTable>(pixels, order, files);
  Series series("ome-tiff", table->stack_at(directories, 0, raw), directories);
  series.stack_at = [table, raw](Directories& own, Index time) {
    return table->stack_at(own, time, raw);
  };
  if (const Index missing = order.planes() - table->size(); missing > 0) {
    series.source.warnings.push_back(
        text("{}: {} of its planes were never written, and take the background", name, missing));
  }
  series.source.storage.series = std::ssize(images);
  series.info.time.count = order.size('T');
  for (const std::string& part : table->file_names()) {
    if (!part.empty()) files.beside(part);
  }
  series.info.sources = files.paths();
  describe(xml.document_element(), pixels, series.info);
  return series;
}

}  // namespace tilewise::tiff
