// raddle._native, which _native.pyi describes.

#include "Drafts.h"
#include "Frontend.h"
#include "Stream.h"
#include "TensorReader.h"

#include "raddle/Artifact/Format.h"
#include "raddle/Artifact/Variants.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace nb::literals;
using namespace raddle;
using namespace raddle::python;

namespace {

using ReleasesGil = nb::call_guard<WithoutGil>;
using Path = std::filesystem::path;
using Numbers = std::vector<uint64_t>;
using DataType = nb::dlpack::dtype;

// Python holds the C++ owners.
struct Artifact {
  std::shared_ptr<const artifact::Program> program;
};

struct Executable {
  bool isSimulated() const { return loaded->getDevice()->isSimulated(); }

  std::shared_ptr<const runtime::Executable> loaded;
};

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig>;

/// A path is any bytes.
std::string pathOf(const nb::bytes &path) {
  return {path.c_str(), path.size()};
}

/// Messages quote paths and lines of source, which may be any bytes.
nb::str textOf(std::string_view bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(
      bytes.data(), std::ssize(bytes), "backslashreplace"));
}

nb::list textsOf(std::span<const std::string> messages) {
  nb::list all;
  for (const std::string &message : messages)
    all.append(textOf(message));
  return all;
}

/// The owner takes the GIL when it releases the bytes.
InputFile fileOf(const Bytes &content, std::string name) {
  return {std::move(name),
          std::as_bytes(std::span(content.data(), content.size())),
          std::make_shared<Bytes>(content)};
}

ElementType typeNamed(const std::string &name) {
  for (int i = 0; i <= static_cast<int>(ElementType::F32); ++i)
    if (name == spell(static_cast<ElementType>(i)))
      return static_cast<ElementType>(i);
  throw Error("kernels take no tensor of ", name);
}

DataType toDlpack(ElementType type) {
  using Code = nb::dlpack::dtype_code;
  Code code = isFloat(type) ? Code::Float : Code::Int;
  for (auto [special, its] : {std::pair(ElementType::I1, Code::Bool),
                              {ElementType::BF16, Code::Bfloat},
                              {ElementType::F8E4M3FN, Code::Float8_E4M3FN},
                              {ElementType::F8E5M2, Code::Float8_E5M2}})
    if (type == special)
      code = its;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byteWidth(type)),
          1};
}

std::string spellDlpack(DataType type) {
  for (int i = 0; i <= static_cast<int>(ElementType::F32); ++i)
    if (type == toDlpack(static_cast<ElementType>(i)))
      return spell(static_cast<ElementType>(i));
  if (type.code == static_cast<uint8_t>(nb::dlpack::dtype_code::UInt) &&
      type.lanes == 1)
    return concat("uint", +type.bits);
  return concat("DLPack's type ", +type.code, " with ", +type.bits, " bits");
}

void bindCompiler(nb::module_ &m) {
  nb::class_<Progress>(m, "Progress")
      .def(nb::init<>())
      .def_prop_ro("done", [](Progress &self) { return self.done.load(); })
      .def_prop_ro("total", [](Progress &self) { return self.total.load(); });

  using Weights = std::vector<std::pair<std::string, Bytes>>;
  nb::class_<Request>(m, "Request")
      .def(
          "__init__",
          [](Request *self, const Bytes &text, const nb::bytes &name,
             const Weights &weights, const std::string &target, bool decompose,
             const std::optional<std::pair<Bytes, Path>> &tuning) {
            new (self) Request{.source = fileOf(text, pathOf(name)),
                               .target = target,
                               .decomposesAttention = decompose};
            if (tuning)
              self->tuning = fileOf(tuning->first, tuning->second);
            for (const auto &[key, data] : weights) {
              InputFile weight = fileOf(data, key);
              self->weights.push_back({key, weight.bytes, weight.owner});
            }
          },
          "text"_a, "name"_a, "weights"_a, "target"_a, "decompose"_a,
          "tuning"_a.none())
      .def_prop_rw(
          "dump_dir", [](const Request &self) { return Path(self.dumpDir); },
          [](Request &self, const Path &folder) { self.dumpDir = folder; })
      .def_rw("batch_invariant", &Request::batchInvariant)
      .def_rw("assemble", &Request::assemble)
      .def_rw("drafts_kernels", &Request::draftsKernels);
  m.def(
      "finish_drafts",
      [](const Request &request, Progress &progress) {
        std::vector<Artifact> holders;
        for (artifact::Kernel &kernel : finishDrafts(request, progress)) {
          kernel.threads = 1;
          holders.push_back({std::make_shared<artifact::Program>(
              request.target, std::vector{std::move(kernel)})});
        }
        return holders;
      },
      ReleasesGil());
  m.def("compile", [](const Request &request, Progress &progress) {
    auto [program, remarks] = [&] {
      WithoutGil released;
      return compileSource(request, progress);
    }();
    return std::pair(
        Artifact{std::make_shared<artifact::Program>(std::move(program))},
        textsOf(remarks));
  });
  m.def(
      "report",
      [](const Request &request, const std::string &function,
         const Shapes &shapes, Progress &progress) {
        report::Report made = reportOn(request, function, shapes, progress);
        return std::tuple(toText(made), toJson(made), toHtml(made));
      },
      ReleasesGil());
  m.def("check_tuning", [](const Bytes &text, const Path &name) {
    checkTuning(fileOf(text, name));
  });
  m.def("write_file", [](const nb::bytes &path, const std::string &text) {
    OutputFile file(pathOf(path));
    file.write(text);
    file.commit();
  });
  m.def("count_flops", [](const Bytes &text, const nb::bytes &name) {
    nb::list counts;
    for (const Flops &count : countFlops(fileOf(text, pathOf(name))))
      counts.append(nb::make_tuple(textOf(count.function), count.total,
                                   textOf(count.formula)));
    return counts;
  });
  m.def("targets", targetNames);
  m.def("target_for", targetFor);
  m.def("gpus", runtime::listGpus);
  m.def("find_ptxas", ptxasPath);
}

nb::list describe(const artifact::Function &function,
                  std::span<const artifact::Tensor> tensors) {
  nb::list all;
  for (const artifact::Tensor &tensor : tensors) {
    Shape strides = artifact::declaredStrides(function, tensor);
    all.append(nb::make_tuple(
        spell(tensor.type), artifact::declaredShape(function, tensor),
        strides.empty() ? std::nullopt : std::optional(strides), tensor.inPlace,
        tensor.initialValue.has_value(), tensor.takesUnsigned,
        nb::bytes(tensor.name.data(), tensor.name.size())
            .attr("decode")("utf-8", "replace")));
  }
  return all;
}

void bindArtifact(nb::module_ &m) {
  nb::class_<Artifact>(m, "Artifact")
      .def(
          "__init__",
          [](Artifact *self, const Path &path) {
            new (self) Artifact{std::make_shared<artifact::Program>(
                artifact::read(readFileToKeep(path)))};
          },
          ReleasesGil())
      .def(
          "save",
          [](const Artifact &self, const Path &path, bool graph) {
            OutputFile file(path);
            artifact::write(graph ? *self.program
                                  : artifact::withoutGraph(*self.program),
                            file);
            file.commit();
          },
          "path"_a, "graph"_a = true, ReleasesGil())
      .def(
          "copy_initial_value",
          [](const Artifact &self, size_t function, size_t argument,
             const nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig> &memory) {
            copyInitialValue(*self.program,
                             getFunction(*self.program, function), argument,
                             std::as_writable_bytes(
                                 std::span(memory.data(), memory.size())));
          },
          ReleasesGil())
      .def("with_kernels",
           [](const Artifact &self,
              const std::map<uint32_t, Artifact> &holders) {
             std::map<uint32_t, artifact::Kernel> finished;
             for (const auto &[number, holder] : holders)
               finished[number] = holder.program->kernels.at(0);
             return Artifact{std::make_shared<artifact::Program>(
                 withKernels(*self.program, finished))};
           })
      .def_prop_ro("target",
                   [](const Artifact &self) { return self.program->target; })
      .def_prop_ro("targets",
                   [](const Artifact &self) {
                     return artifact::targetsOf(*self.program);
                   })
      .def("kernels",
           [](const Artifact &self) {
             nb::list all;
             for (const artifact::Kernel &kernel : self.program->kernels)
               all.append(nb::make_tuple(
                   kernel.name, textOf(kernel.ptx),
                   nb::bytes(kernel.cubin.data(), kernel.cubin.size()),
                   kernel.threads, kernel.sharedBytes));
             return all;
           })
      .def("functions", [](const Artifact &self) {
        nb::list all;
        for (const artifact::Function &function : self.program->functions)
          all.append(nb::make_tuple(textOf(function.name),
                                    describe(function, function.arguments),
                                    describe(function, function.results)));
        return all;
      });

  using Described = std::tuple<std::string, Shape, Shape>;
  nb::class_<Call>(m, "Call")
      .def("__init__",
           [](Call *self, const Artifact &artifact, size_t function,
              const std::vector<Described> &arguments) {
             std::vector<Layout> layouts;
             layouts.reserve(arguments.size());
             for (const auto &[type, shape, strides] : arguments)
               layouts.push_back({typeNamed(type), shape, strides});
             new (self) Call(artifact.program, function, std::move(layouts));
           })
      .def("result_shapes",
           [](const Call &self) {
             std::vector<Shape> shapes;
             for (const Layout &result : self.getResults())
               shapes.push_back(result.shape);
             return shapes;
           })
      .def("place",
           [](const Call &self, const Addresses &arguments,
              const Numbers &fresh) {
             return Addresses{self.place(arguments.all, fresh)};
           })
      .def("workspace_bytes", &Call::getWorkspaceBytes)
      .def("launches", [](const Call &self) {
        nb::list all;
        for (const runtime::LaunchRecord &record : self.getLaunches())
          all.append(nb::make_tuple(record.launch->kernel, record.grid));
        return all;
      });
}

Executable load(const Artifact &artifact, const std::string &kind,
                std::optional<int> ordinal) {
  using runtime::DeviceKind;
  auto device = runtime::Device::open(kind == "sim"    ? DeviceKind::Simulator
                                      : kind == "cuda" ? DeviceKind::Cuda
                                                       : DeviceKind::Auto,
                                      *artifact.program, ordinal);
  return {std::make_shared<runtime::Executable>(artifact.program, device)};
}

void bindRuntime(nb::module_ &m) {
  nb::class_<Executable>(m, "Executable")
      .def(
          "__init__",
          [](Executable *self, const Artifact &artifact,
             const std::string &kind, std::optional<int> ordinal) {
            new (self) Executable(load(artifact, kind, ordinal));
          },
          "artifact"_a, "kind"_a, "ordinal"_a.none(), ReleasesGil())
      .def_prop_ro("simulated", &Executable::isSimulated)
      .def("allocate", [](const Executable &self, size_t bytes) {
        return runtime::DeviceMemory::allocate(self.loaded->getDevice(), bytes);
      });

  nb::class_<runtime::DeviceMemory>(m, "Memory")
      .def_prop_ro("address", &runtime::DeviceMemory::getAddress)
      .def("upload",
           [](const runtime::DeviceMemory &self, const Bytes &content) {
             self.upload(
                 0, std::as_bytes(std::span(content.data(), content.size())));
           })
      .def("to_dlpack", [](nb::pointer_and_handle<runtime::DeviceMemory> self,
                           const std::string &type,
                           const std::vector<size_t> &shape, int ordinal) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a device's address.
        void *data = reinterpret_cast<void *>(self.p->getAddress());
        return nb::ndarray<nb::array_api>(
            data, shape.size(), shape.data(), self.h, nullptr,
            toDlpack(typeNamed(type)), nb::device::cuda::value, ordinal);
      });

  nb::class_<Stream>(m, "Stream", nb::is_weak_referenceable())
      .def(
          "__init__",
          [](Stream *self, const Executable &executable, uintptr_t handle,
             bool replays) {
            new (self) Stream(executable.loaded, handle, replays);
          },
          "executable"_a, "handle"_a, "replays"_a = false)
      .def("run",
           [](Stream &self, const Call &call, const Addresses &addresses,
              uint64_t workspace) { self.run(call, addresses.all, workspace); })
      .def("run_on_host",
           [](Stream &self, const Call &call, const Addresses &addresses,
              Progress &progress) {
             self.runOnHost(call, addresses.all, progress);
           })
      .def("is_captured", &Stream::isCaptured)
      .def("hold", &Stream::hold)
      .def("synchronize", &Stream::synchronize);
  m.def("take_left_errors", [] { return textsOf(Stream::takeLeftErrors()); });
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function(&Stream::finishAll));

  nb::class_<Addresses>(m, "Addresses")
      .def(nb::init<Numbers>())
      .def("__bytes__", [](const Addresses &self) {
        return nb::bytes(self.all.data(), std::span(self.all).size_bytes());
      });
  nb::class_<TensorReader>(m, "TensorReader")
      .def(nb::init<nb::handle, nb::object>(), "type"_a, "admit"_a = nb::none())
      .def("read",
           [](TensorReader &self, const nb::tuple &objects,
              size_t count) -> nb::object {
             if (std::optional<TensorReader::Reading> read =
                     self.read(objects, count))
               return nb::make_tuple(read->layouts, std::move(read->addresses),
                                     read->stream);
             return nb::none();
           });

  using Array = nb::ndarray<nb::ro>;
  m.def("from_dlpack", [](const Array &array) {
    auto keep = [](void *held) noexcept { delete static_cast<Array *>(held); };
    return nb::make_tuple(
        spellDlpack(array.dtype()),
        Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
        Shape(array.stride_ptr(), array.stride_ptr() + array.ndim()),
        reinterpret_cast<uintptr_t>(array.data()),
        nb::capsule(new Array(array), keep));
  });
}

/// The type lives as long as the process.
template <typename Thrown>
nb::handle bindError(nb::module_ &m, const char *name, nb::handle base) {
  PyObject *type =
      PyErr_NewException(concat("raddle.", name).c_str(), base.ptr(), nullptr);
  m.attr(name) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr &thrown, void *raised) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Thrown &error) {
          PyErr_SetObject(static_cast<PyObject *>(raised),
                          textOf(error.what()).ptr());
        }
      },
      type);
  return type;
}

} // namespace

NB_MODULE(_native, m) {
  // PyTorch keeps compiled functions alive until after the interpreter's end.
  nb::set_leak_warnings(false);
  nb::handle error = bindError<Error>(m, "Error", PyExc_RuntimeError);
  bindError<CompileError>(m, "CompileError", error);
  WithoutGil::makeForksWait();
  bindCompiler(m);
  bindArtifact(m);
  bindRuntime(m);
}
