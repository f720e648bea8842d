// The Python module `tilec._host`: loads object code into this process, and runs its blocks on a pool of threads.
//
// It links LLVM's dynamic loader and no compiler, so that a cached or exported kernel runs without MLIR.

#include "ThreadPool.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/ExecutionEngine/SectionMemoryManager.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/TargetParser/Host.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <cstdlib>

namespace py = pybind11;
using llvm::sys::DynamicLibrary;

namespace {

template <typename T> T valueOf(llvm::Expected<T> expected) {
  if (!expected)
    throw std::runtime_error(toString(expected.takeError()));
  return std::move(*expected);
}

/// An ELF object, relocated and executable for as long as this lives.
class Image {
public:
  explicit Image(const std::string &bytes) {
    auto object = valueOf(llvm::object::ObjectFile::createELFObjectFile({bytes, "kernel"}));
    // The loader would end the process over a symbol that it cannot find.
    for (llvm::object::SymbolRef symbol : object->symbols()) {
      std::string name = valueOf(symbol.getName()).str();
      bool undefined = valueOf(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined;
      if (undefined && !name.empty() && !DynamicLibrary::SearchForAddressOfSymbol(name))
        throw std::runtime_error("no loaded library defines " + name);
    }
    loader.loadObject(*object);
    if (!loader.hasError())
      loader.resolveRelocations();
    std::string problem = loader.getErrorString().str();
    if (loader.hasError() || memory.finalizeMemory(&problem))
      throw std::runtime_error(problem);
  }

  void *find(const std::string &name) const {
    if (void *address = loader.getSymbolLocalAddress(name))
      return address;
    throw std::runtime_error("the object does not define " + name);
  }

private:
  // One reservation keeps code within reach of its constants.
  llvm::SectionMemoryManager memory{nullptr, /*ReserveAlloc=*/true};
  llvm::RuntimeDyld loader{memory, memory};
};

/// The calling thread's memory for the tiles of a block, or null if there is not that much.
void *scratchOf(size_t bytes) {
  constexpr size_t kPage = 4096;
  thread_local std::unique_ptr<void, void (*)(void *)> memory{nullptr, std::free};
  thread_local size_t capacity = 0;
  if (!memory || bytes > capacity) {
    capacity = (bytes / kPage + 1) * kPage;
    memory.reset(std::aligned_alloc(kPage, capacity));
  }
  return memory.get();
}

/// One kernel launch with everything settled but addresses and scalars.
class HostLaunch {
public:
  /// Runs one block. `position` is the block's index and then the grid's size. Anything but 0 ends the launch.
  using Entry = int32_t (*)(const uint64_t *parameters, void *scratch, const uint32_t *position);
  static constexpr int kOutOfMemory = -1;

  HostLaunch(std::shared_ptr<Image> image, const std::string &entry, std::array<uint32_t, 3> grid, size_t scratchBytes,
             unsigned threads)
      : image(image), entry(reinterpret_cast<Entry>(image->find(entry))), grid(grid), scratchBytes(scratchBytes),
        threads(threads) {}

  void addConstant(uint64_t bits) { constants.push_back(bits); }

  void addValue(int index) {
    varying.emplace_back(constants.size(), index);
    constants.push_back(0);
  }

  /// Returns when every block has run, with the status of one that failed, or 0.
  int launch(const py::list &values, uintptr_t /*stream*/) const {
    std::vector<uint64_t> parameters = constants;
    for (auto [position, index] : varying)
      parameters[position] = values[index].cast<uint64_t>();
    py::gil_scoped_release unlocked;

    const uint64_t blocks = uint64_t(grid[0]) * grid[1] * grid[2];
    // Blocks start in order, so one that waits for an earlier block cannot starve it.
    const uint64_t batch = std::max<uint64_t>(1, blocks / (32 * uint64_t(threads)));
    std::atomic<uint64_t> next{0};
    std::atomic<int> status{0};
    tilec::ThreadPool::shared().run(unsigned(std::min<uint64_t>(threads, blocks)), [&] {
      void *scratch = scratchOf(scratchBytes);
      if (!scratch)
        status = kOutOfMemory;
      for (uint64_t first; !status && (first = next.fetch_add(batch)) < blocks;)
        for (uint64_t block = first; block < std::min(first + batch, blocks) && !status; ++block) {
          uint64_t row = block / grid[0];
          uint32_t x = block % grid[0], y = row % grid[1], z = row / grid[1];
          uint32_t position[] = {x, y, z, grid[0], grid[1], grid[2]};
          if (int failure = entry(parameters.data(), scratch, position))
            status = failure;
        }
    });
    return status;
  }

private:
  std::shared_ptr<Image> image;
  Entry entry;
  std::array<uint32_t, 3> grid;
  size_t scratchBytes;
  unsigned threads;
  std::vector<uint64_t> constants;
  std::vector<std::pair<size_t, int>> varying;
};

/// LLVM's names for this machine: its triple, its processor, and whether it has each feature.
py::tuple describeHost() {
  std::map<std::string, bool> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features[feature.getKey().str()] = feature.getValue();
  return py::make_tuple(llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), features);
}

} // namespace

PYBIND11_MODULE(_host, module) {
  DynamicLibrary::LoadLibraryPermanently(nullptr);
  module.def("describe_host", &describeHost);
  module.def("load_library", [](const char *name) { return !DynamicLibrary::LoadLibraryPermanently(name); });
  module.def("has_symbol", [](const char *name) { return DynamicLibrary::SearchForAddressOfSymbol(name) != nullptr; });
  py::class_<Image, std::shared_ptr<Image>>(module, "Image").def(py::init<const std::string &>());
  py::class_<HostLaunch>(module, "HostLaunch")
      .def(py::init<std::shared_ptr<Image>, const std::string &, std::array<uint32_t, 3>, size_t, unsigned>())
      .def("add_constant", &HostLaunch::addConstant)
      .def("add_value", &HostLaunch::addValue)
      .def("launch", &HostLaunch::launch);
}
