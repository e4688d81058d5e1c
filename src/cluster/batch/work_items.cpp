#include "cluster/batch/work_items.hpp"

#include <glob.h>

#include "cluster/batch/receipt.hpp"
#include "io/create.hpp"
#include "io/formats/formats.hpp"
#include "io/location.hpp"
#include "io/text/csv.hpp"
#include "io/write/output_file.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

Names in_table(const fs::path& path) {
  const std::optional<Csv> table = read_csv(path, [](const Names& cells) {
    return image_columns(cells).empty()
               ? 0
               : 1 + static_cast<int>(std::ssize(cells) - std::ranges::count(cells, ""));
  });
  if (!table)
    throw UsageError(path.string(), "no column is called image").with_hint("add a header");
  const std::vector<size_t> columns = image_columns(table->header);
  if (columns.size() > 1)
    throw UsageError(path.string(), "several columns are called {}", table->header[columns[0]])
        .with_hint("keep one");
  Names names;
  for (Index i = 0; i < std::ssize(table->rows); ++i) {
    with_error_context(text("{}, row {}", path.string(), table->rows[i].number), [&] {
      names.push_back(file_in(path.parent_path(), filled_cell(*table, i, columns[0])));
    });
  }
  return names;
}

Names in_folder(const fs::path& folder) {
  Names names;
  std::error_code failed;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, failed)) {
    const fs::path& path = entry.path();
    if (!image_extension(path).empty() && !path.filename().string().starts_with('.'))
      names.push_back(path);
  }
  if (failed) throw SystemError(folder.string(), "cannot list the folder: {}", failed.message());
  return names;
}

// It may end with the name of an HDF5 dataset.
Names matching(const std::string& pattern) {
  const std::string files = output_path(pattern);
  const std::string dataset = pattern.substr(files.size());
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  glob(files.c_str(), GLOB_NOSORT, nullptr, &found);
  Names names;
  for (const std::string name : std::span(found.gl_pathv, found.gl_pathc)) {
    if (!name.ends_with(".partial")) names.push_back(name + dataset);
  }
  return names;
}

Names named_by(const std::string& given) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(given, ignored) && !is_zarr(given);
  const bool is_glob = !fs::exists(Location::of(given).file, ignored) &&
                       given.find_first_of("*?[") != std::string::npos;
  if (!is_folder && !is_glob && has_extension(given, ".csv")) return in_table(given);
  Names names = is_folder ? in_folder(given) : is_glob ? matching(given) : Names{given};
  if (names.empty())
    throw UsageError(given, "there is no image")
        .with_hint("name a folder, a glob or a CSV that has some");
  std::ranges::sort(names);
  return names;
}

// Returns the images that folders, globs, CSV files or images' own names stand for. Fails if there
// is none.
std::vector<std::string> list_inputs(std::span<const std::string> given) {
  Names names;
  for (const std::string& one : given) std::ranges::move(named_by(one), std::back_inserter(names));
  if (names.empty()) throw UsageError(given.front(), "there is no image").with_hint("add rows");
  return names;
}

// A file or a folder that a work item reads or writes.
struct Use {
  std::string place;  // Ends with a slash, so that what lies within it sorts right after it.
  Index work_item = 0;
  bool writes = false;

  Use(const fs::path& path, Index by, bool is_written) : work_item(by), writes(is_written) {
    std::error_code ignored;
    const fs::path real = fs::weakly_canonical(fs::absolute(path), ignored);
    place = (real.empty() ? fs::absolute(path) : real) / "";
  }
  std::string name() const { return fs::proximate(place.substr(0, place.size() - 1)); }
};

}  // namespace

std::vector<fs::path> WorkItem::results() const {
  std::vector<fs::path> all = {output_path(output), settings.save.preview, settings.save.outlines,
                               settings.save.table};
  std::erase(all, fs::path());
  return all;
}

WorkItems::WorkItems(ProcessGroup& group, std::span<const std::string> inputs,
                     const std::string& output, Settings settings)
    : output_(output), settings_(std::move(settings)) {
  // Else the last of the names that the shell made of a glob could be taken for it.
  if (!output_.varies())
    throw UsageError(output, "the outputs need a pattern")
        .with_hint("give one such as 'out/{{name}}.tif'");
  check_output_format(output, settings_.save);
  if (group.is_root()) {
    inputs_ = list_inputs(inputs);
    drop_own_results();
    check_names();
    for (const std::string& input : inputs_) {
      std::error_code failed;
      const auto size = static_cast<Index>(fs::file_size(Location::of(input).file, failed));
      bytes_.push_back(failed ? 0 : size);
    }
  }
  inputs_ = broadcast_value(group, inputs_);
  bytes_ = broadcast_value(group, bytes_);
}

WorkItem WorkItems::operator[](Index i) const {
  WorkItem item = {inputs_[i], output_.for_input(inputs_[i], i + 1), settings_};
  const auto fill = [&](fs::path& path) { path = NamePattern(path).for_input(inputs_[i], i + 1); };
  Settings& own = item.settings;
  for (fs::path* path : {&own.save.preview, &own.save.outlines, &own.save.table, &own.intensity,
                         &own.resources.trace})
    fill(*path);
  for (auto& [name, path] : own.inputs) fill(path);
  return item;
}

// A rerun finds its outputs among its inputs if they share a folder.
void WorkItems::drop_own_results() {
  const auto hash = std::hash<std::string>();
  std::vector<size_t> listed;
  listed.reserve(inputs_.size());
  for (const std::string& input : inputs_) listed.push_back(hash(Receipt::name_of(input)));
  std::ranges::sort(listed);
  const fs::path& preview = settings_.save.preview;
  std::erase_if(inputs_, [&](const std::string& input) {
    const fs::path file = Location::of(input).file;
    const std::optional<std::string> source = Receipt::input_of(file);
    return source && std::ranges::binary_search(listed, hash(*source)) &&
           (output_.could_give(file) ||
            (!preview.empty() && NamePattern(preview).could_give(file)));
  });
  if (inputs_.empty())
    throw UsageError("each input was made from another of them").with_hint("name another output");
}

void WorkItems::check_names() const {
  std::vector<Use> uses;
  for (Index i = 0; i < size(); ++i) {
    const WorkItem item = (*this)[i];
    uses.emplace_back(Location::of(item.input).file, i, false);
    for (const auto& [name, path] : item.settings.inputs)
      uses.emplace_back(Location::of(path).file, i, false);
    for (const fs::path& path : item.results()) uses.emplace_back(path, i, true);
    if (const fs::path& trace = item.settings.resources.trace; !trace.empty())
      uses.emplace_back(trace, i, true);
  }
  std::ranges::stable_sort(uses, {}, &Use::place);
  const Use* outer = nullptr;
  for (const Use& use : uses) {
    if (outer == nullptr || !use.place.starts_with(outer->place)) {
      outer = &use;
    } else if (outer->writes && use.writes) {
      throw UsageError(outer->name(), "{} and {} would both write it", inputs_[outer->work_item],
                       inputs_[use.work_item])
          .with_hint("give each a file of its own with {{name}}, {{folder}} or {{number}}");
    } else if (outer->writes || use.writes) {
      fail_as_input((use.writes ? use : *outer).name(), (use.writes ? *outer : use).name());
    }
  }
}

}  // namespace tilewise
