// The Python module `tilec._mlir._mlir_libs._tilec`.

#include "CApi.h"

#include "mlir-c/Bindings/Python/Interop.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;

static py::object capsuleOf(py::handle object) { return object.attr(MLIR_PYTHON_CAPI_PTR_ATTR); }

static void append(MlirStringRef part, void *into) { static_cast<std::string *>(into)->append(part.data, part.length); }

// An exception cannot cross MLIR's frames, so the two callbacks report it and fail.
static bool runPass(MlirOperation module, const char *target, void *closure) {
  try {
    auto capsule = py::reinterpret_steal<py::object>(mlirPythonOperationToCapsule(module));
    return py::handle(static_cast<PyObject *>(closure))(capsule, target).cast<bool>();
  } catch (py::error_already_set &error) {
    error.discard_as_unraisable("a pass");
    return false;
  }
}

static bool describePipeline(const char *target, void *closure, MlirStringCallback receive, void *receiver) {
  std::string text;
  bool described = true;
  try {
    text = py::handle(static_cast<PyObject *>(closure))(target).cast<std::string>();
  } catch (py::error_already_set &error) {
    text = py::str(error.value()).cast<std::string>();
    described = false;
  }
  receive({text.data(), text.size()}, receiver);
  return described;
}

/// Returns the LLVM IR, and fills in the later stages that are asked for.
static std::string emit(py::handle operation, const TilecEmitOptions &options, std::string *assembly,
                        std::string *object) {
  MlirOperation source = mlirPythonCapsuleToOperation(capsuleOf(operation).ptr());
  std::string llvmIr, error;
  py::gil_scoped_release unlocked;
  if (!tilecEmit(source, &options, append, &llvmIr, assembly, object, &error))
    throw std::runtime_error(error);
  return llvmIr;
}

PYBIND11_MODULE(_tilec, module) {
  tilecRegisterUpstreamPasses();

  module.def("load_dialects",
             [](py::handle context) { tilecLoadDialects(mlirPythonCapsuleToContext(capsuleOf(context).ptr())); });

  module.def("ops_by_trait", [] {
    std::map<std::string, std::vector<std::string>> ops;
    auto receive = [](const char *trait, MlirStringRef op, void *into) {
      (*static_cast<decltype(ops) *>(into))[trait].emplace_back(op.data, op.length);
    };
    tilecOpsByTrait(receive, &ops);
    return ops;
  });

  module.def("register_pass", [](const char *name, const char *summary, py::function run) {
    tilecRegisterPass(name, summary, runPass, run.release().ptr());
  });

  module.def("register_pipeline", [](const char *name, const char *summary, py::function describe) {
    tilecRegisterPipeline(name, summary, describePipeline, describe.release().ptr());
  });

  module.def("emit_remark", [](py::handle location, const char *message) {
    tilecEmitRemark(mlirPythonCapsuleToLocation(capsuleOf(location).ptr()), message);
  });

  module.def("opt_main", [](std::vector<std::string> arguments) {
    std::vector<char *> argv;
    for (std::string &argument : arguments)
      argv.push_back(argument.data());
    return tilecOptMain(int(argv.size()), argv.data());
  });

  module.def(
      "emit_llvm_ir",
      [](py::handle operation, const char *triple, const char *dataLayout, const char *pipeline) {
        return emit(operation, {triple, "", "", pipeline, "", dataLayout}, nullptr, nullptr);
      },
      py::arg("module"), py::arg("triple"), py::arg("data_layout"), py::arg("pipeline"));

  module.def(
      "emit",
      [](py::handle operation, const char *triple, const char *cpu, const char *features, const char *pipeline,
         const char *library, const char *skippedPasses) {
        std::string assembly;
        TilecEmitOptions options{triple, cpu, features, pipeline, library, "", skippedPasses};
        std::string llvmIr = emit(operation, options, &assembly, nullptr);
        return std::pair(llvmIr, assembly);
      },
      py::arg("module"), py::arg("triple"), py::arg("cpu"), py::arg("features"), py::arg("pipeline"),
      py::arg("library"), py::arg("skipped_passes"));

  module.def(
      "emit_object",
      [](py::handle operation, const char *triple, const char *cpu, const char *features, const char *pipeline) {
        std::string assembly, object;
        std::string llvmIr = emit(operation, {triple, cpu, features, pipeline, "", ""}, &assembly, &object);
        return py::make_tuple(llvmIr, assembly, py::bytes(object));
      },
      py::arg("module"), py::arg("triple"), py::arg("cpu"), py::arg("features"), py::arg("pipeline"));
}
