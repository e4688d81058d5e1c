#include "api/model/package.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <unistd.h>
#include <zip.h>

#include "api/model/bioimageio.hpp"
#include "base/error.hpp"
#include "io/location.hpp"
#include "model/onnx/read.hpp"
#include "platform/shared_library.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using FileEntries = std::vector<BioimageioFile::FileEntry>;

struct Libzip {
  SharedLibrary library{TILEWISE_ZIP_LIBRARY, 2 * kMiB};
  decltype(&zip_open) open = library["zip_open"];
  decltype(&zip_discard) discard = library["zip_discard"];
  decltype(&zip_get_num_entries) count = library["zip_get_num_entries"];
  decltype(&zip_get_name) name = library["zip_get_name"];
  decltype(&zip_fopen) open_member = library["zip_fopen"];
  decltype(&zip_fread) read = library["zip_fread"];
  decltype(&zip_fclose) close_member = library["zip_fclose"];
  decltype(&zip_file_strerror) problem_of = library["zip_file_strerror"];
};

const Libzip& libzip() {
  static const Libzip functions;
  return functions;
}

// Reads a zip file through libzip, which is loaded at its first use.
class ZipArchive {
 public:
  explicit ZipArchive(const fs::path& path)
      : file_(File::open(path)),
        archive_(libzip().open(path.c_str(), ZIP_RDONLY, nullptr), libzip().discard) {
    if (!archive_)
      throw InputError(file_.name(), "the zip is damaged or truncated")
          .with_hint("download it again");
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (Index i = 0; i < libzip().count(archive_.get(), 0); ++i) {
      if (const char* name = libzip().name(archive_.get(), i, 0)) all.emplace_back(name);
    }
    return all;
  }

  // Copies a member to a new file, and verifies its checksum.
  void extract(const std::string& name, const fs::path& to) const {
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
        libzip().open_member(archive_.get(), name.c_str(), 0), libzip().close_member);
    if (!member)
      throw InputError(file_.name(), "it has no file {} that can be read", name)
          .with_hint("download the whole package");
    const File copy(to, O_WRONLY | O_CREAT | O_EXCL, to.string());
    if (*copy.descriptor() < 0) fail_with_errno(copy.name(), "create it");
    std::vector<std::byte> block(256 * kKiB);
    for (Index done = 0, got = 1; got > 0; done += got) {
      got = libzip().read(member.get(), block.data(), block.size());
      if (got < 0)
        throw InputError(file_.name(), "{} is damaged ({})", name,
                         libzip().problem_of(member.get()))
            .with_hint("download it again");
      copy.write(done, std::span(block).first(got));
    }
  }

 private:
  File file_;
  std::shared_ptr<zip_t> archive_;
};

bool is_yaml(const fs::path& path) {
  return has_extension(path, ".yaml") || has_extension(path, ".yml");
}

std::string sha256_of(const File& file) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit(hash.get(), EVP_sha256()) != 1) throw std::bad_alloc();
  std::vector<std::byte> block(256 * kKiB);
  for (Index done = 0, got = 0; (got = file.read_some(done, block)) > 0; done += got)
    EVP_DigestUpdate(hash.get(), block.data(), got);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal(hash.get(), digest.data(), &length);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(length), ""));
}

// A file that the description names by a URL has been downloaded beside it.
fs::path place_of(const std::string& source) {
  const fs::path path = fs::path(source).lexically_normal();
  const bool is_within =
      source.find("://") == std::string::npos && path.is_relative() && *path.begin() != "..";
  return is_within ? path : path.filename();
}

FileEntries weights_of(const BioimageioFile& yaml, const fs::path& name) {
  FileEntries parts = yaml.weights();
  if (parts.empty())
    throw InputError(name.string(), "the package has no ONNX weights")
        .with_hint("add them with `bioimageio add-weights`");
  return parts;
}

void verify(const FileEntries& parts, const fs::path& folder, const fs::path& name) {
  for (const auto& [source, sha256] : parts) {
    if (sha256.empty() || sha256 == sha256_of(File::open(folder / place_of(source)))) continue;
    throw InputError(name.string(), "{} does not have the SHA-256 that the description gives",
                     source)
        .with_hint("download it again");
  }
}

// `yaml` may be null. `holder` is kept alive for as long as the model's file.
ModelPackage described(ModelFile model, const BioimageioFile* yaml, std::vector<fs::path> sources,
                       std::shared_ptr<void> holder = {}) {
  ModelDescription description;
  for (const ModelFile::Input& input : model.inputs) description.inputs.push_back({input.name});
  for (const std::string& output : model.outputs) description.outputs.push_back({output});
  if (yaml != nullptr) {
    ModelDescription own = description;
    read_metadata(model, own);
    for (size_t i = 0; i < own.outputs.size(); ++i)
      description.outputs[i].classes = own.outputs[i].classes;
    yaml->describe(model, description);
  } else {
    read_metadata(model, description);
  }
  for (size_t i = 0; i < model.inputs.size(); ++i)
    model.inputs[i].axes = description.inputs[i].axes;
  for (fs::path& source : sources) source = fs::absolute(source);
  description.sources = std::move(sources);
  if (!holder) std::ranges::copy(model.weight_files, std::back_inserter(description.sources));
  const auto both = std::make_shared<const std::pair<std::shared_ptr<void>, ModelFile>>(
      std::move(holder), std::move(model));
  return {{both, &both->second}, std::move(description)};
}

// An ONNX file's own metadata overrides a description that lies beside it and names it.
ModelPackage read_plain(const fs::path& path) {
  ModelFile model = read_onnx(path);
  const std::optional<fs::path> beside = BioimageioFile::find_in(path.parent_path());
  if (!beside || has_own_description(model)) return described(std::move(model), nullptr, {path});
  const BioimageioFile yaml(*beside, beside->string());
  const FileEntries parts = yaml.weights();
  if (parts.empty() || place_of(parts.front().source) != path.filename())
    return described(std::move(model), nullptr, {path});
  verify(parts, path.parent_path(), *beside);
  return described(std::move(model), &yaml, {path, *beside});
}

ModelPackage read_unpacked(const fs::path& path) {
  const BioimageioFile yaml(path, path.string());
  const FileEntries parts = weights_of(yaml, path);
  const fs::path weights = path.parent_path() / place_of(parts.front().source);
  verify(parts, path.parent_path(), path);
  return described(read_onnx(weights), &yaml, {weights, path});
}

// A forked child must not delete its parent's files.
std::shared_ptr<TemporaryFolder> folder_of_this_process() {
  return {new TemporaryFolder(fs::temp_directory_path()),
          [owner = getpid()](TemporaryFolder* folder) {
            if (getpid() == owner) delete folder;
          }};
}

ModelPackage read_zip(const fs::path& path) {
  const ZipArchive archive(path);
  std::vector<std::string> names = archive.names();
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with("__MACOSX") ||
           (!name.ends_with("bioimageio.yaml") && fs::path(name).filename() != "rdf.yaml");
  });
  if (names.empty())
    throw InputError(path.string(),
                     "the zip has no bioimageio.yaml or rdf.yaml, so it is no model package");
  const fs::path member = std::ranges::min(
      names, {}, [](const std::string& name) { return std::ranges::count(name, '/'); });
  const std::shared_ptr<TemporaryFolder> folder = folder_of_this_process();
  archive.extract(member, *folder / "description");
  const BioimageioFile yaml(*folder / "description", path.string());
  FileEntries parts = weights_of(yaml, path);
  for (auto& [source, sha256] : parts) {
    const fs::path place = place_of(source);
    archive.extract(member.parent_path() / place, *folder / (source = place.filename()));
  }
  verify(parts, *folder / "", path);
  ModelFile model = read_onnx(*folder / parts.front().source);
  model.name = path.string();
  return described(std::move(model), &yaml, {path}, folder);
}

}  // namespace

ModelPackage ModelPackage::read(const fs::path& path) {
  if (has_extension(path, ".zip")) return read_zip(path);
  if (is_yaml(path)) return read_unpacked(path);
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return read_plain(path);
  const std::optional<fs::path> yaml = BioimageioFile::find_in(path);
  if (!yaml)
    throw InputError(path.string(), "this folder has no bioimageio.yaml or rdf.yaml")
        .with_hint("name an ONNX file");
  return read_unpacked(*yaml);
}

ModelPackage ModelPackage::of(ModelFile model) { return described(std::move(model), nullptr, {}); }

bool ModelPackage::is_model_path(const fs::path& path) {
  return has_extension(path, ".onnx") || has_extension(path, ".zip") || is_yaml(path) ||
         BioimageioFile::find_in(path).has_value();
}

}  // namespace tilewise
