// Registers dialects and passes, Python's among them, and runs MLIR's own `opt` driver over them.

#include "CApi.h"
#include "TileDialect.h"

#include "mlir/CAPI/IR.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

static void insertDialects(DialectRegistry &registry) {
  registry.insert<tile::TileDialect, arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect, LLVM::LLVMDialect,
                  math::MathDialect, NVVM::NVVMDialect, ROCDL::ROCDLDialect, scf::SCFDialect, ub::UBDialect,
                  vector::VectorDialect>();
}

static void insertDialectsAndLowerings(DialectRegistry &registry) {
  insertDialects(registry);
  arith::registerConvertArithToLLVMInterface(registry);
  cf::registerConvertControlFlowToLLVMInterface(registry);
  registerConvertFuncToLLVMInterface(registry);
  registerConvertMathToLLVMInterface(registry);
  registerConvertNVVMToLLVMInterface(registry);
  ub::registerConvertUBToLLVMInterface(registry);
  vector::registerConvertVectorToLLVMInterface(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  registerROCDLDialectTranslation(registry);
}

void tilecLoadDialects(MlirContext context) {
  DialectRegistry registry;
  insertDialectsAndLowerings(registry);
  unwrap(context)->appendDialectRegistry(registry);
  unwrap(context)->loadAllAvailableDialects();
}

void tilecRegisterUpstreamPasses() {
  registerPass([] { return createCanonicalizerPass(); });
  registerPass([] { return createCSEPass(); });
  registerPass([] { return createLoopInvariantCodeMotionPass(); });
  registerPass([] { return createSCFToControlFlowPass(); });
  registerPass([] { return createConvertToLLVMPass(); });
  registerPass([] { return createReconcileUnrealizedCastsPass(); });
  registerPass([] { return LLVM::createDIScopeForLLVMFuncOpPass(); });
}

namespace {

struct PythonPass : Pass {
  struct Definition {
    TypeID id;
    std::string name, summary;
    TilecPassFn run;
    void *closure;
  };

  explicit PythonPass(const Definition &definition)
      : Pass(definition.id, StringRef("builtin.module")), definition(definition) {}

  StringRef getName() const override { return definition.name; }
  StringRef getArgument() const override { return definition.name; }
  StringRef getDescription() const override { return definition.summary; }
  bool canScheduleOn(RegisteredOperationName op) const override { return op.getStringRef() == "builtin.module"; }
  void getDependentDialects(DialectRegistry &registry) const override { insertDialects(registry); }
  std::unique_ptr<Pass> clonePass() const override { return std::make_unique<PythonPass>(definition); }

  void runOnOperation() override {
    if (!definition.run(wrap(getOperation()), target.c_str(), definition.closure))
      signalPassFailure();
  }

  const Definition &definition;
  Option<std::string> target{*this, "target", llvm::cl::desc("The chip to compile for, such as sm_90a")};
};

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target", llvm::cl::desc("The chip to compile for, such as sm_90a")};
};

} // namespace

void tilecRegisterPass(const char *name, const char *summary, TilecPassFn run, void *closure) {
  static TypeIDAllocator ids;
  // The registry never forgets a pass, so its definition lives as long as the process.
  auto *definition = new PythonPass::Definition{ids.allocate(), name, summary, run, closure};
  registerPass([definition] { return std::make_unique<PythonPass>(*definition); });
}

void tilecRegisterPipeline(const char *name, const char *summary, TilecPipelineFn describe, void *closure) {
  auto build = [=](OpPassManager &manager, StringRef text, function_ref<LogicalResult(const Twine &)> fail) {
    PipelineOptions options;
    if (failed(options.parseFromString(text)))
      return failure();
    std::string answer;
    auto receive = [](MlirStringRef part, void *into) { static_cast<std::string *>(into)->append(part.data, part.length); };
    if (!describe(options.target.c_str(), closure, receive, &answer))
      return fail(answer);
    return parsePassPipeline(answer, manager);
  };
  registerPassPipeline(name, summary, build, [](function_ref<void(const detail::PassOptions &)> show) {
    show(PipelineOptions());
  });
}

void tilecEmitRemark(MlirLocation location, const char *message) { emitRemark(unwrap(location), message); }

int tilecOptMain(int argc, char **argv) {
  DialectRegistry registry;
  insertDialectsAndLowerings(registry);
  return asMainReturnCode(MlirOptMain(argc, argv, "tilec's optimizer driver\n", registry));
}
