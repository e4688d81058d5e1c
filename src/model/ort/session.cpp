// ONNX Runtime takes its tensors from one allocator of ours, which passes each request on to the
// calling thread's heap, or to the shared heap if that thread has none.

#include "model/ort/session.hpp"

#include <fcntl.h>
#include <onnxruntime_c_api.h>

#include <atomic>
#include <deque>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "model/onnx/division_guards.hpp"
#include "model/onnx/parse.hpp"
#include "model/onnx/write.hpp"
#include "platform/shared_library.hpp"

namespace tilewise::ort {
namespace {

constexpr uint32_t kApiVersion = 22;
constexpr Index kNoLimit = INT64_MAX / 2;

thread_local Heap* own_heap = nullptr;
std::atomic<Heap*> shared_heap = nullptr;

Heap& current_heap() { return own_heap != nullptr ? *own_heap : *shared_heap; }

// Makes a heap that of the calling thread while it lives.
class ScopedHeap {
 public:
  explicit ScopedHeap(Heap& heap) : before_(std::exchange(own_heap, &heap)) {}
  ScopedHeap(const ScopedHeap&) = delete;
  ~ScopedHeap() { own_heap = before_; }

 private:
  Heap* before_;
};

struct Library {
  Library() {
    const SharedLibrary library(TILEWISE_ONNXRUNTIME_LIBRARY);
    const decltype(&OrtGetApiBase) base = library["OrtGetApiBase"];
    version = base()->GetVersionString();
    api = base()->GetApi(kApiVersion);
    if (api == nullptr)
      throw SystemError("ONNX Runtime is too old").with_hint("install 1.22 or later");
    check(api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "tilewise", &environment));
    check(api->DisableTelemetryEvents(environment));
    check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
    allocator.version = kApiVersion;
    allocator.Alloc = [](OrtAllocator*, size_t bytes) {
      return current_heap().allocate(static_cast<Index>(std::min<size_t>(bytes, INT64_MAX)));
    };
    allocator.Reserve = allocator.Alloc;
    allocator.Free = [](OrtAllocator*, void* memory) { current_heap().release(memory); };
    allocator.Info = [](const OrtAllocator*) -> const OrtMemoryInfo* { return get().host; };
  }

  static Library& get() {
    static auto* const library = new Library;
    return *library;
  }

  // ONNX Runtime has no error code for a failed allocation or a failed node, only its message.
  void check(OrtStatus* status, std::string_view model = "") const {
    if (status == nullptr) return;
    std::string message = api->GetErrorMessage(status);
    api->ReleaseStatus(status);
    std::ranges::replace(message, '\n', ' ');
    if (own_heap != nullptr && own_heap != shared_heap && own_heap->overflows() > 0)
      throw BudgetError(model, "ONNX Runtime ran out of memory")
          .with_hint("raise {}, or lower {}", option("memory"), option("window"));
    if (message.find("bad_alloc") != std::string::npos)
      throw BudgetError(model, "ONNX Runtime ran out of memory")
          .with_hint("raise {}", option("memory"));
    if (message.find(kDivisionGuardName) != std::string::npos)
      throw InputError(model, "it divides an integer by 0, or overflows")
          .with_hint("check the inputs");
    throw InputError(model, "ONNX Runtime cannot run it: {}", message);
  }

  std::string version;
  const OrtApi* api = nullptr;
  OrtEnv* environment = nullptr;
  OrtMemoryInfo* host = nullptr;
  OrtAllocator allocator{};
};

const OrtApi& api() { return *Library::get().api; }
void check(OrtStatus* status, std::string_view model = "") { Library::get().check(status, model); }

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Calls `make` with the place for a new object, and returns the object.
template <class T, class Make>
Owned<T> created(std::string_view model, void (*release)(T*), Make make) {
  T* object = nullptr;
  check(make(&object), model);
  return {object, release};
}

bool has_amx_int8() {
#ifdef __x86_64__
  return __builtin_cpu_supports("amx-int8") != 0;
#else
  return false;
#endif
}

// Before version 1.25, the AMX kernel for int8 GEMM is wrong for 32 rows or more whose last block
// has 17 to 31 columns. No setting turns that kernel off.
void check_int8_gemm(const onnx::ModelProto& model, std::string_view name) {
  const std::string& version = Library::get().version;
  if (!has_amx_int8() || parse_number<int>(split(version, '.').at(1)) >= 25 ||
      !has_int8_gemm(model))
    return;
  throw SystemError(name,
                    "it is quantised, and the int8 GEMM of ONNX Runtime {} gives wrong results on "
                    "processors with AMX, such as this one",
                    version)
      .with_hint("install ONNX Runtime 1.25 or later, or use the float32 model");
}

void add_cuda(OrtSessionOptions* session, const Gpu& gpu, std::string_view model) {
  const auto options =
      created(model, api().ReleaseCUDAProviderOptions, api().CreateCUDAProviderOptions);
  const std::string number = std::to_string(gpu.number);
  const std::string bytes = std::to_string(gpu.bytes);
  // All are set in one call, as each call resets the others.
  const std::array keys = {"device_id",
                           "gpu_mem_limit",
                           "arena_extend_strategy",
                           "cudnn_conv_algo_search",
                           "cudnn_conv_use_max_workspace",
                           "use_tf32"};
  const std::array values = {number.c_str(), bytes.c_str(), "kSameAsRequested",
                             "HEURISTIC",    "0",           "0"};
  check(api().UpdateCUDAProviderOptions(options.get(), keys.data(), values.data(), keys.size()),
        model);
  check(api().SessionOptionsAppendExecutionProvider_CUDA_V2(session, options.get()), model);
}

Owned<OrtSessionOptions> session_options(const Options& options, bool has_guards,
                                         std::string_view model) {
  constexpr std::array kLevels = {ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_ALL};
  Library& library = Library::get();
  [[maybe_unused]] static const bool registered =
      (check(api().RegisterAllocator(library.environment, &library.allocator)), true);
  auto made = created(model, api().ReleaseSessionOptions, api().CreateSessionOptions);
  check(api().SetIntraOpNumThreads(made.get(), options.threads));
  check(api().SetSessionGraphOptimizationLevel(made.get(),
                                               kLevels[static_cast<int>(options.optimization)]));
  // With a memory pattern, the second run would take more memory than the first.
  check(api().DisableMemPattern(made.get()));
  check(api().AddSessionConfigEntry(made.get(), "session.use_env_allocators", "1"));
  check(api().AddSessionConfigEntry(made.get(), "session.force_spinning_stop", "1"));
  std::vector<std::string_view> disabled;
  // The second of these folds casts of weights too, and in 1.24 crashes on those left unfolded.
  if (!options.folds_constants)
    disabled = {"ConstantFolding", "FuseFp16InitializerToFp32NodeTransformer"};
  // It turns (1 / b) * a into a / b, whose dividend no guard has checked.
  if (has_guards) disabled.emplace_back("DivMulFusion");
  if (!disabled.empty())
    check(api().AddSessionConfigEntry(made.get(), "optimization.disable_specified_optimizers",
                                      join(disabled, ";").c_str()));
  if (options.gpu) add_cuda(made.get(), *options.gpu, model);
  return made;
}

// Numbers are used in place, and strings are copied.
Owned<OrtValue> to_value(const TensorView& tensor, std::string_view model) {
  Library& library = Library::get();
  const auto type = static_cast<ONNXTensorElementDataType>(onnx_type_of(tensor.type));
  const auto& [element, shape, bytes] = tensor;
  Owned<OrtValue> value = created(model, api().ReleaseValue, [&](auto out) {
    if (element == DType::text)
      return api().CreateTensorAsOrtValue(&library.allocator, shape.data(), shape.size(), type,
                                          out);
    return api().CreateTensorWithDataAsOrtValue(library.host, const_cast<char*>(bytes.data()),
                                                bytes.size(), shape.data(), shape.size(), type,
                                                out);
  });
  std::string_view left = bytes;
  for (Index i = 0; element == DType::text && i < tensor.count(); ++i) {
    const std::string_view words = take_text(left);
    char* to = nullptr;
    check(api().GetResizedStringTensorElementBuffer(value.get(), i, words.size(), &to), model);
    std::ranges::copy(words, to);
  }
  return value;
}

ValueShape describe(const OrtTensorTypeAndShapeInfo* info, std::string_view model) {
  ONNXTensorElementDataType type{};
  check(api().GetTensorElementType(info, &type), model);
  size_t rank = 0;
  check(api().GetDimensionsCount(info, &rank), model);
  Shape shape(rank);
  check(api().GetDimensions(info, shape.data(), rank), model);
  return {std::move(shape), type};
}

// Holds a run's outputs, and copies of those that are strings.
struct Outputs {
  void add(OrtValue* value, Heap& heap, std::string_view model) {
    const auto info = created(model, api().ReleaseTensorTypeAndShapeInfo,
                              [&](auto out) { return api().GetTensorTypeAndShape(value, out); });
    auto [shape, code] = describe(info.get(), model);
    const std::optional<DType> type = from_onnx_type(code);
    if (!type)
      throw InputError(model, "an output is not of real numbers").with_hint("export it in float32");
    TensorView& view = views.emplace_back(*type, std::move(shape));
    if (view.type != DType::text) {
      void* data = nullptr;
      check(api().GetTensorMutableData(value, &data), model);
      view.bytes = {static_cast<char*>(data),
                    static_cast<size_t>(view.count() * size_of(view.type))};
      return;
    }
    // Strings come from no allocator of ours. A block that is never touched counts for them, and
    // for our copy as it grows.
    size_t length = 0;
    check(api().GetStringTensorDataLength(value, &length), model);
    reservations.push_back(heap_block(heap, 3 * static_cast<Index>(length)));
    std::string& bytes = texts.emplace_back();
    for (Index i = 0; i < view.count(); ++i) {
      check(api().GetStringTensorElementLength(value, i, &length), model);
      std::string element(length, '\0');
      check(api().GetStringTensorElement(value, length, i, element.data()), model);
      append_text(bytes, element);
    }
    view.bytes = bytes;
  }

  std::vector<TensorView> views;
  std::vector<std::shared_ptr<void>> reservations;
  std::deque<std::string> texts;
};

std::vector<const char*> c_strings(const std::vector<std::string>& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), &std::string::c_str);
  return pointers;
}

}  // namespace

bool supports_cuda() {
  char** names = nullptr;
  int count = 0;
  check(api().GetAvailableProviders(&names, &count));
  const bool found =
      std::count(names, names + count, std::string_view("CUDAExecutionProvider")) > 0;
  check(api().ReleaseAvailableProviders(names, count));
  return found;
}

Session::Session(const std::filesystem::path& file, std::string name, const Options& options)
    : name_(std::move(name)), shared_heap_(options.shared_heap) {
  const File source(file, O_RDONLY | O_NONBLOCK, name_);
  load(parse_model(source), file, &source, options);
}

Session::Session(const ModelFile& model, const Options& options)
    : name_(model.name), shared_heap_(options.shared_heap) {
  model.check_unchanged();
  const File source(model.path, O_RDONLY | O_NONBLOCK, name_);
  onnx::ModelProto proto = parse_model(source);
  if (model.is_part) {
    extract_part(proto, model);
    read_skipped_tensors(proto, source);
  }
  load(std::move(proto), model.path, model.is_part ? nullptr : &source, options);
}

Session::Session(onnx::ModelProto model, const std::filesystem::path& path, std::string name,
                 const Options& options)
    : name_(std::move(name)), shared_heap_(options.shared_heap) {
  load(std::move(model), path, nullptr, options);
}

void Session::load(onnx::ModelProto model, const std::filesystem::path& path, const File* file,
                   const Options& options) {
  check_int8_gemm(model, name_);
  for (const onnx::ValueInfoProto* input : fed_inputs(model.graph()))
    inputs_.push_back(input->name());
  for (const onnx::ValueInfoProto& output : model.graph().output())
    outputs_.push_back(output.name());
  if (!options.output.empty()) outputs_ = {options.output};

  // ONNX Runtime reads the file itself where it can, which saves a copy of the weights.
  const bool has_guards = guard_divisions(model);
  if (has_guards && file != nullptr) read_skipped_tensors(model, *file);
  const std::string bytes = has_guards || file == nullptr ? model.SerializeAsString() : "";
  model = onnx::ModelProto();

  if (shared_heap_ != nullptr) shared_heap = shared_heap_;
  Heap weights(kNoLimit);
  const ScopedHeap scope(shared_heap_ != nullptr ? *shared_heap_ : weights);
  const Owned<OrtSessionOptions> settings = session_options(options, has_guards, name_);
  const std::filesystem::path folder = path.empty() ? path : absolute(path).parent_path();
  std::deque<std::string> contents;
  for (const std::string& name : options.copied_files) {
    const File copied = File::open(folder / name);
    std::string& content = contents.emplace_back(copied.size(), '\0');
    copied.read(0, std::as_writable_bytes(std::span(content)));
    check(api().AddExternalInitializersFromFilesInMemory(
              settings.get(), std::array{name.c_str()}.data(), std::array{content.data()}.data(),
              std::array{content.size()}.data(), 1),
          name_);
  }
  const OrtEnv* environment = Library::get().environment;
  if (bytes.empty())
    return check(api().CreateSession(environment, path.c_str(), settings.get(), &session_), name_);
  check(api().AddSessionConfigEntry(
      settings.get(), "session.model_external_initializers_file_folder_path", folder.c_str()));
  check(api().CreateSessionFromArray(environment, bytes.data(), bytes.size(), settings.get(),
                                     &session_),
        name_);
}

Session::~Session() {  // NOLINT(bugprone-exception-escape): the library is loaded by now.
  Heap weights(0);
  const ScopedHeap scope(shared_heap_ != nullptr ? *shared_heap_ : weights);
  api().ReleaseSession(session_);
}

std::optional<ValueShape> Session::describe_output(size_t number) const {
  const auto info = created(name_, api().ReleaseTypeInfo, [&](auto out) {
    return api().SessionGetOutputTypeInfo(session_, number, out);
  });
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  check(api().CastTypeInfoToTensorInfo(info.get(), &tensor));
  return tensor != nullptr ? std::optional(describe(tensor, name_)) : std::nullopt;
}

void Session::run(std::span<const TensorView> inputs, Heap& heap, const TakeOutputs& take,
                  const std::stop_token& stop) const {
  const ScopedHeap scope(heap);
  std::vector<Owned<OrtValue>> owned;
  owned.reserve(inputs.size() + outputs_.size());
  std::vector<const OrtValue*> values;
  for (const TensorView& input : inputs)
    values.push_back(owned.emplace_back(to_value(input, name_)).get());

  const auto options = created(name_, api().ReleaseRunOptions, api().CreateRunOptions);
  const std::stop_callback terminate(
      stop, [&] { api().ReleaseStatus(api().RunOptionsSetTerminate(options.get())); });
  std::vector<OrtValue*> results(outputs_.size());
  OrtStatus* status =
      api().Run(session_, options.get(), c_strings(inputs_).data(), values.data(), values.size(),
                c_strings(outputs_).data(), outputs_.size(), results.data());
  for (OrtValue* result : results) owned.emplace_back(result, api().ReleaseValue);
  check(status, name_);
  Outputs outputs;
  for (OrtValue* result : results) outputs.add(result, heap, name_);
  take(outputs.views);
}

std::shared_ptr<void> heap_block(Heap& heap, Index bytes) try {
  return {heap.allocate(bytes), [&heap](void* block) { heap.release(block); }};
} catch (const std::bad_alloc&) {
  throw BudgetError("ONNX Runtime ran out of memory").with_hint("raise {}", option("memory"));
}

}  // namespace tilewise::ort
