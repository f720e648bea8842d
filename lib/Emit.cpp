// From the LLVM dialect to LLVM IR, assembly text and object code.

#include "BytePairs.h"
#include "CApi.h"
#include "CarriedValues.h"
#include "Selections.h"

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Utils.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/Internalize.h"

#include <csetjmp>

using namespace llvm;

namespace {

/// Where this thread goes if LLVM gives up, as it does on an instruction that the chip lacks.
struct Escape {
  std::jmp_buf point;
  std::string reason;
};
thread_local Escape *escape = nullptr;

void initializeLlvm() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
#ifdef TILEC_CPU_BACKEND
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  InitializeNativeTargetAsmParser();
#endif
  // LLVM has no other switches for these. 32-bit shared addresses save registers, and a fragment stays in registers
  // only if every loop over its slots is unrolled, however long the body. An instruction that has lost its line must not
  // seem to have that of the one before, by which the simulator would hold it to the wrong buffer.
  for (auto [name, value] : {std::pair{"nvptx-short-ptr", "true"},
                             {"pragma-unroll-threshold", "1000000"},
                             {"use-unknown-locations", "Enable"}})
    cl::getRegisteredOptions()[name]->addOccurrence(0, name, value);
  install_fatal_error_handler([](void *, const char *reason, bool) {
    if (!escape)
      return void(errs() << "LLVM ERROR: " << reason << "\n");
    escape->reason = reason;
    std::longjmp(escape->point, 1);
  });
}

Error linkLibrary(Module &module, StringRef path) {
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> library = getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!library)
    return createStringError(Twine("cannot read ") + path + ": " + diagnostic.getMessage());
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  auto hide = [](Module &linked, const StringSet<> &names) {
    internalizeModule(linked, [&](const GlobalValue &value) { return !names.contains(value.getName()); });
  };
  if (Linker::linkModules(module, std::move(library), Linker::LinkOnlyNeeded, hide))
    return createStringError(Twine("cannot link ") + path);
  return Error::success();
}

Error optimize(Module &module, TargetMachine *machine, const TilecEmitOptions &options) {
  if (!*options.pipeline)
    return Error::success();
  PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback(
      [&](StringRef name, Any) { return !is_contained(split(options.skippedPasses, ','), name); });
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager callGraph;
  ModuleAnalysisManager modules;
  PassBuilder builder(machine, PipelineTuningOptions(), std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  ModulePassManager passes;
  if (Error error = builder.parsePassPipeline(passes, options.pipeline))
    return error;
  passes.run(module, modules);
  return Error::success();
}

Error generate(Module &module, TargetMachine &machine, CodeGenFileType type, SmallString<0> &into) {
  raw_svector_ostream stream(into);
  legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type))
    return createStringError("the target cannot write this kind of file");
  passes.run(module);
  return Error::success();
}

Error emit(mlir::Operation *source, const TilecEmitOptions &options, raw_ostream &llvmIr, SmallString<0> *assembly,
           SmallString<0> *object) {
  Triple triple(options.triple);
  std::string problems;
  std::unique_ptr<TargetMachine> machine;
  if (assembly) {
    const Target *target = TargetRegistry::lookupTarget(triple, problems);
    if (!target)
      return createStringError(problems);
    machine.reset(target->createTargetMachine(triple, options.cpu, options.features, {}, Reloc::PIC_, std::nullopt,
                                              CodeGenOptLevel::Aggressive));
  }
  Expected<DataLayout> layout = machine ? machine->createDataLayout() : DataLayout::parse(options.dataLayout);
  if (!layout)
    return layout.takeError();

  LLVMContext context;
  // Making up unique names for the values of unrolled code takes a tenth of LLVM's time.
  context.setDiscardValueNames(true);
  // The default handler ends the process on an error.
  context.setDiagnosticHandlerCallBack(
      [](const DiagnosticInfo *info, void *into) {
        raw_string_ostream stream(*static_cast<std::string *>(into));
        DiagnosticPrinterRawOStream printer(stream);
        if (info->getSeverity() == DS_Error)
          info->print(printer);
      },
      &problems);
  std::unique_ptr<Module> module = mlir::translateModuleToLLVMIR(source, context, "tilec");
  if (!module)
    return createStringError("the module does not translate to LLVM IR");
  module->setTargetTriple(triple);
  module->setDataLayout(*layout);
  for (StringRef path : split(options.library, '\n'))
    if (!path.empty())
      if (Error error = linkLibrary(*module, path))
        return error;
  if (Error error = optimize(*module, machine.get(), options))
    return error;
  if (triple.isNVPTX())
    for (Function &function : *module) {
      tilec::buildBytesFromPairs(function);
      tilec::selectForSwitches(function);
      tilec::defineCarriedValues(function);
    }
  llvmIr << *module;

  if (assembly)
    if (Error error = generate(*module, *machine, CodeGenFileType::AssemblyFile, *assembly))
      return error;
  if (object && problems.empty()) {
    // Assembling the text takes a fraction of the time of generating the code again.
    Module wrapper("tilec", context);
    wrapper.setTargetTriple(triple);
    wrapper.setDataLayout(*layout);
    wrapper.setModuleInlineAsm(*assembly);
    if (Error error = generate(wrapper, *machine, CodeGenFileType::ObjectFile, *object))
      return error;
  }
  return problems.empty() ? Error::success() : createStringError(problems);
}

} // namespace

bool tilecEmit(MlirOperation module, const TilecEmitOptions *options, MlirStringCallback receive, void *llvmIr,
               void *assembly, void *object, void *error) {
  [[maybe_unused]] static bool initialized = (initializeLlvm(), true);
  mlir::detail::CallbackOstream irStream(receive, llvmIr);
  SmallString<0> text, code;
  auto here = std::make_unique<Escape>();
  escape = here.get();
  // The jump leaks what `emit` had built, which is better than ending the user's process.
  if (setjmp(here->point) == 0)
    here->reason =
        toString(emit(unwrap(module), *options, irStream, assembly ? &text : nullptr, object ? &code : nullptr));
  escape = nullptr;
  if (assembly)
    receive({text.data(), text.size()}, assembly);
  if (object)
    receive({code.data(), code.size()}, object);
  receive({here->reason.data(), here->reason.size()}, error);
  return here->reason.empty();
}
