#pragma once

#include <memory>
#include <string>

struct PJconsts;
struct pj_ctx;

namespace tilewise::geo {

/// PROJ and its database, for one thread. The first instance loads the library. It opens no other
/// file, and never uses the network. A function that is given a null object returns nothing.
class Proj {
 public:
  /// Null where PROJ does not know or understand what was asked for. It must not outlive the Proj.
  using Object = std::shared_ptr<PJconsts>;
  enum class Category { ellipsoid, prime_meridian, datum, crs, conversion };

  /// The unit of a coordinate system's first axis.
  struct AxisUnit {
    std::string name;
    double metres = 0;  ///< 0 for an angle.
  };

  Proj();

  /// A coordinate system, from WKT, a PROJ string, or an authority's code.
  Object parse(const std::string& definition) const;
  Object from_epsg(Category category, int code) const;
  AxisUnit linear_unit(int code) const;

  Object projected(const std::string& name, const Object& geographic, const Object& conversion,
                   const AxisUnit& unit) const;
  Object with_unit(const Object& crs, const AxisUnit& unit) const;
  /// Drops the vertical part, and any shift to another datum.
  Object horizontal(const Object& crs) const;
  Object vertical(const Object& crs) const;

  /// The EPSG code that it has, or that of an equivalent system. 0 if there is none.
  int identify(const Object& crs) const;
  bool is_geographic(const Object& crs) const;
  bool is_projected(const Object& crs) const;
  std::string name_of(const Object& object) const;
  AxisUnit unit_of(const Object& crs) const;
  /// One line, in the first version of WKT if that can hold it.
  std::string wkt_of(const Object& object) const;
  std::string proj_string_of(const Object& crs) const;

 private:
  pj_ctx* context() const { return context_.get(); }

  std::shared_ptr<pj_ctx> context_;
};

}  // namespace tilewise::geo
