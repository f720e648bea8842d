cmake_minimum_required(VERSION 3.24)
project(tilec LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The time goes into MLIR's prebuilt libraries, so optimizing this glue harder would only slow the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")

option(TILEC_CPU_BACKEND "Link the host's code generator and loader, which the cpu target needs" ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set(Python3_EXECUTABLE "${Python_EXECUTABLE}")

# Sets `variable` to `suffix` under the folder of an installed Python package.
function(tilec_find_in_package variable package suffix)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(list(u.find_spec('${package}').submodule_search_locations)[0], end='')"
    OUTPUT_VARIABLE folder COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${folder}/${suffix}" PARENT_SCOPE)
endfunction()

# Any MLIR 22 built with Python bindings will do; pass -DMLIR_DIR to use one.
if(NOT MLIR_DIR OR NOT EXISTS "${MLIR_DIR}")
  tilec_find_in_package(MLIR_DIR mlir lib/cmake/mlir)
  tilec_find_in_package(LLVM_DIR llvm lib/cmake/llvm)
endif()
tilec_find_in_package(pybind11_DIR pybind11 share/cmake/pybind11)
find_package(MLIR REQUIRED CONFIG)
find_package(pybind11 REQUIRED CONFIG)

# MLIR's targets name the shared LLVM. Link its parts instead, so that the wheel needs no LLVM at run time.
set(LLVM_LINK_LLVM_DYLIB OFF)
set(tilec_llvm_libraries LLVMNVPTXCodeGen LLVMNVPTXDesc LLVMNVPTXInfo LLVMPasses LLVMIRReader LLVMLinker
                         LLVMFrontendOpenMP)
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  foreach(property INTERFACE_LINK_LIBRARIES MLIR_AGGREGATE_DEP_LIBS_IMPORTED)
    get_target_property(links ${library} ${property})
    if(links AND "LLVM" IN_LIST links)
      list(REMOVE_ITEM links LLVM)
      set_property(TARGET ${library} PROPERTY ${property} ${links} ${tilec_llvm_libraries})
    endif()
  endforeach()
endforeach()

list(APPEND CMAKE_MODULE_PATH "${MLIR_CMAKE_DIR}" "${LLVM_CMAKE_DIR}")
set(LLVM_RUNTIME_OUTPUT_INTDIR "${CMAKE_BINARY_DIR}/bin")
set(LLVM_LIBRARY_OUTPUT_INTDIR "${CMAKE_BINARY_DIR}/lib")
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include(AddMLIRPython)
include(MLIRDetectPythonEnv)
mlir_configure_python_dev_packages()

set(MLIR_PYTHON_PACKAGE_PREFIX tilec._mlir)
set(MLIR_BINDINGS_PYTHON_NB_DOMAIN tilec)
add_compile_definitions("MLIR_PYTHON_PACKAGE_PREFIX=tilec._mlir.")
add_compile_options(-ffunction-sections -fdata-sections)
# The disk cache tells builds apart by their build IDs.
add_link_options(LINKER:--gc-sections LINKER:--build-id)
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
include_directories(dialects "${CMAKE_BINARY_DIR}")

set(LLVM_TARGET_DEFINITIONS dialects/Tile.td)
mlir_tablegen(TileDialect.h.inc -gen-dialect-decls -dialect=tile)
mlir_tablegen(TileDialect.cpp.inc -gen-dialect-defs -dialect=tile)
mlir_tablegen(TileEnums.h.inc -gen-enum-decls)
mlir_tablegen(TileEnums.cpp.inc -gen-enum-defs)
mlir_tablegen(TileAttrs.h.inc -gen-attrdef-decls -attrdefs-dialect=tile)
mlir_tablegen(TileAttrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=tile)
mlir_tablegen(TileTypes.h.inc -gen-typedef-decls -typedefs-dialect=tile)
mlir_tablegen(TileTypes.cpp.inc -gen-typedef-defs -typedefs-dialect=tile)
mlir_tablegen(TileOps.h.inc -gen-op-decls)
mlir_tablegen(TileOps.cpp.inc -gen-op-defs)
add_public_tablegen_target(TileGenerated)

declare_mlir_python_sources(TilePython)
declare_mlir_dialect_python_bindings(
  ADD_TO_PARENT TilePython ROOT_DIR "${CMAKE_SOURCE_DIR}" DIALECT_NAME tile
  TD_FILE dialects/Tile.td SOURCES dialects/tile.py)
declare_mlir_python_extension(TilePython.IR ADD_TO_PARENT TilePython MODULE_NAME _tilec_ir SOURCES lib/IRModule.cpp)

set(tilec_python_sources TilePython MLIRPythonSources.Core)
foreach(dialect arith builtin func llvm nvvm rocdl scf vector)
  list(APPEND tilec_python_sources MLIRPythonSources.Dialects.${dialect})
endforeach()

set(tilec_staging "${CMAKE_BINARY_DIR}/tilec/_mlir")
add_mlir_python_common_capi_library(TilecMLIR
  INSTALL_COMPONENT tilec INSTALL_DESTINATION tilec/_mlir/_mlir_libs
  OUTPUT_DIRECTORY "${tilec_staging}/_mlir_libs" RELATIVE_INSTALL_ROOT "../../.."
  DECLARED_SOURCES ${tilec_python_sources} EMBED_LIBS MLIRCAPITransforms)
target_sources(TilecMLIR PRIVATE lib/Effects.cpp lib/Emit.cpp lib/Registration.cpp lib/TileDialect.cpp lib/TileOps.cpp)
add_dependencies(TilecMLIR TileGenerated)
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(TilecMLIR PRIVATE -fno-rtti)
endif()
target_link_libraries(TilecMLIR PRIVATE
  MLIROptLib MLIRTransforms MLIRFuncDialect MLIRSCFToControlFlow MLIRConvertToLLVMPass MLIRReconcileUnrealizedCasts
  MLIRArithToLLVM MLIRControlFlowToLLVM MLIRFuncToLLVM MLIRMathToLLVM MLIRNVVMToLLVM MLIRUBToLLVM MLIRVectorToLLVM
  MLIRLLVMIRTransforms MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRNVVMToLLVMIRTranslation
  MLIRROCDLToLLVMIRTranslation ${tilec_llvm_libraries})
# Only the C interfaces are visible, so this LLVM never meets another one in the same process.
target_link_options(TilecMLIR PRIVATE LINKER:--exclude-libs,ALL "LINKER:--version-script,${CMAKE_SOURCE_DIR}/lib/exports.map")
# A versioned library would be in the wheel twice.
set_property(TARGET TilecMLIR PROPERTY VERSION)
set_property(TARGET TilecMLIR PROPERTY SOVERSION)

if(TILEC_CPU_BACKEND)
  set_property(SOURCE lib/Emit.cpp APPEND PROPERTY COMPILE_DEFINITIONS TILEC_CPU_BACKEND)
  foreach(part CodeGen AsmParser Desc Info)
    target_link_libraries(TilecMLIR PRIVATE LLVM${LLVM_NATIVE_ARCH}${part})
  endforeach()

  pybind11_add_module(_host NO_EXTRAS lib/HostModule.cpp)
  target_link_libraries(_host PRIVATE LLVMExecutionEngine LLVMRuntimeDyld LLVMTargetParser)
  target_link_options(_host PRIVATE LINKER:--exclude-libs,ALL)
  install(TARGETS _host COMPONENT tilec LIBRARY DESTINATION tilec)
endif()

# What follows uses only MLIR's C interface. With assertions, the bindings check for the GIL whenever they count a reference.
add_compile_options(-DNDEBUG)

add_mlir_python_modules(tilec
  ROOT_PREFIX "${tilec_staging}" INSTALL_PREFIX tilec/_mlir
  DECLARED_SOURCES ${tilec_python_sources} COMMON_CAPI_LINK_LIBS TilecMLIR)

pybind11_add_module(_tilec NO_EXTRAS lib/CompilerModule.cpp)
target_link_libraries(_tilec PRIVATE TilecMLIR)
set_target_properties(_tilec PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _tilec COMPONENT tilec LIBRARY DESTINATION tilec/_mlir/_mlir_libs)

pybind11_add_module(_launch NO_EXTRAS lib/LaunchModule.cpp)
target_compile_options(_launch PRIVATE -O2)
install(TARGETS _launch COMPONENT tilec LIBRARY DESTINATION tilec)
