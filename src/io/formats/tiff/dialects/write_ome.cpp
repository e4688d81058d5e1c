#include <bit>
#include <boost/locale/encoding_utf.hpp>
#include <pugixml.hpp>
#include <sstream>

#include "base/units.hpp"
#include "io/formats/tiff/dialects/dialects.hpp"
#include "io/metadata/axis_metadata.hpp"
#include "io/metadata/record.hpp"

namespace tilewise::tiff {
namespace {

constexpr const char* kSchema = "http://www.openmicroscopy.org/Schemas/OME/2016-06";
constexpr const char* kRecordId = "Annotation:0";

using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

// Where pugixml cannot allocate, it returns false, or a node or an attribute without a name.
void set(pugi::xml_node node, const std::string& name, const std::string& value) {
  pugi::xml_attribute attribute = node.append_attribute(name.c_str());
  if (*attribute.name() == 0 || !attribute.set_value(value.c_str())) throw std::bad_alloc();
}

pugi::xml_node add(pugi::xml_node parent, const char* name, Attributes attributes = {}) {
  const pugi::xml_node node = parent.append_child(name);
  if (*node.name() == 0) throw std::bad_alloc();
  for (const auto& [key, value] : attributes) set(node, key, value);
  return node;
}

// The tag is ASCII by the standard, and readers disagree about what else it may hold.
std::string as_ascii(const pugi::xml_document& xml) {
  std::ostringstream utf8;
  utf8.exceptions(std::ios::badbit);
  xml.save(utf8, "", pugi::format_raw | pugi::format_no_declaration);
  std::string ascii;
  for (const uint32_t code : boost::locale::conv::utf_to_utf<char32_t>(utf8.str()))
    ascii += code < 0x80 ? std::string(1, static_cast<char>(code)) : text("&#{};", code);
  return ascii;
}

void add_position(pugi::xml_node pixels, const ArrayInfo& info) {
  const AxisAligned aligned(info);
  pugi::xml_node plane;
  for (int a = info.first_axis(); a <= kX; ++a) {
    const Unit* unit = length_unit(aligned.micrometres[a]);
    if (unit == nullptr) continue;
    const char axis = "ZYX"[a];
    set(pixels, text("PhysicalSize{}", axis), text("{}", aligned.scale[a]));
    if (unit->size != 1) set(pixels, text("PhysicalSize{}Unit", axis), std::string(unit->symbol));
    if (aligned.origin == Triple{}) continue;
    if (!plane) plane = add(pixels, "Plane", {{"TheZ", "0"}, {"TheC", "0"}, {"TheT", "0"}});
    set(plane, text("Position{}", axis), text("{}", aligned.origin[a]));
    set(plane, text("Position{}Unit", axis), std::string(unit->symbol));
  }
  if (const Unit* unit = time_unit(info.time.seconds); unit != nullptr && info.time.step > 0) {
    set(pixels, "TimeIncrement", text("{}", info.time.step));
    set(pixels, "TimeIncrementUnit", std::string(unit->symbol));
  }
}

std::string type_name(DType dtype) {
  return std::string(dtype == DType::f32   ? "float"
                     : dtype == DType::f64 ? "double"
                                           : name_of(dtype));
}

// Red, green, blue and opacity, as one signed number.
int32_t packed_colour(const Rgb& colour) {
  return std::bit_cast<int32_t>(std::array<uint8_t, 4>{UINT8_MAX, colour[2], colour[1], colour[0]});
}

}  // namespace

std::string write_ome(const ArrayInfo& info, int samples) {
  pugi::xml_document xml;
  const auto root = add(xml, "OME", {{"xmlns", kSchema}, {"Creator", "tilewise"}});
  const auto image = add(root, "Image", {{"ID", "Image:0"}});
  const auto pixels = add(image, "Pixels",
                          {{"ID", "Pixels:0"},
                           {"DimensionOrder", "XYCZT"},
                           {"Type", type_name(info.dtype)},
                           {"SizeX", text("{}", info.extent[kX])},
                           {"SizeY", text("{}", info.extent[kY])},
                           {"SizeZ", text("{}", info.extent[kZ])},
                           {"SizeC", text("{}", info.channels)},
                           {"SizeT", text("{}", info.time.count)},
                           {"BigEndian", "false"},
                           {"Interleaved", samples > 1 ? "true" : "false"}});
  const int groups = info.channels / samples;
  for (int c = 0; c < groups; ++c) {
    const auto channel =
        add(pixels, "Channel",
            {{"ID", text("Channel:0:{}", c)}, {"SamplesPerPixel", text("{}", samples)}});
    const Band& band = info.band(c);
    if (!band.name.empty()) set(channel, "Name", band.name);
    if (band.colour) set(channel, "Color", text("{}", packed_colour(*band.colour)));
  }
  add(pixels, "TiffData",
      {{"IFD", "0"}, {"PlaneCount", text("{}", groups * info.extent[kZ] * info.time.count)}});
  add_position(pixels, info);

  add(image, "AnnotationRef", {{"ID", kRecordId}});
  const auto comment = add(add(root, "StructuredAnnotations"), "CommentAnnotation",
                           {{"ID", kRecordId}, {"Namespace", "tilewise"}});
  if (!add(comment, "Value").text().set(record_of(info, true).c_str())) throw std::bad_alloc();
  return R"(<?xml version="1.0" encoding="UTF-8"?>)" + as_ascii(xml);
}

}  // namespace tilewise::tiff
