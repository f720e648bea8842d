// Stands in for libamdhip64.so. It is compiled against HIP's header, so its functions have HIP's declarations.

#include <hip/hip_runtime_api.h>

#include <cstddef>
#include <cstring>
#include <string>
#include <type_traits>

namespace {

int device = 0;
char printed[1 << 22];

// A letter for each parameter: a pointer, a signed or an unsigned 32-bit integer, or a size.
template <class... Parameters, class Result> std::string letters(Result (*)(Parameters...)) {
  return {(std::is_pointer_v<Parameters>                                ? 'p'
           : sizeof(Parameters) == 8                                    ? 'z'
           : std::is_enum_v<Parameters> || std::is_signed_v<Parameters> ? 'i'
                                                                        : 'u')...};
}

} // namespace

extern "C" {

int (*on_launch)(const void *image, const char *entry, const unsigned *shape, int device, void *stream,
                 void **parameters, bool cooperative);
char *printed_log = printed;
int facts[] = {hipDeviceAttributeMultiprocessorCount, hipDeviceAttributeMaxSharedMemoryPerBlock,
               hipStreamCaptureModeRelaxed, sizeof(hipDeviceProp_t), offsetof(hipDeviceProp_t, gcnArchName)};

hipError_t hipGetDeviceCount(int *count) { return *count = 2, hipSuccess; }
hipError_t hipGetDevice(int *number) { return *number = device, hipSuccess; }
hipError_t hipSetDevice(int number) { return device = number, hipSuccess; }
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *) { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
const char *hipGetErrorString(hipError_t status) { return status == hipErrorLaunchFailure ? "launch failure" : "?"; }

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int) {
  *value = attribute == hipDeviceAttributeMultiprocessorCount ? 3 : 65536;
  return hipSuccess;
}

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_t *properties, int number) {
  std::strcpy(properties->name, "a stub");
  std::strcpy(properties->gcnArchName, number ? "gfx1201" : "gfx942:sramecc+:xnack-");
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *data) {
  *module = static_cast<hipModule_t>(const_cast<void *>(data));
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  *function = reinterpret_cast<hipFunction_t>(new std::pair<const void *, std::string>(module, name));
  return hipSuccess;
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t *address, size_t *bytes, hipModule_t, const char *) {
  return *address = printed, *bytes = sizeof(printed), hipSuccess;
}

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, hipFunction_t, int, size_t) {
  return *blocks = 2, hipSuccess;
}

hipError_t hipMemsetAsync(void *address, int value, size_t bytes, hipStream_t) {
  return std::memset(address, value, bytes), hipSuccess;
}

hipError_t hipMemcpyDtoH(void *host, hipDeviceptr_t address, size_t bytes) {
  return std::memcpy(host, address, bytes), hipSuccess;
}

static hipError_t launch(hipFunction_t function, std::initializer_list<unsigned> shape, hipStream_t stream,
                         void **parameters, bool cooperative) {
  auto *loaded = reinterpret_cast<std::pair<const void *, std::string> *>(function);
  return hipError_t(on_launch(loaded->first, loaded->second.c_str(), shape.begin(), device, stream, parameters, cooperative));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned width,
                                 unsigned height, unsigned depth, unsigned shared, hipStream_t stream,
                                 void **parameters, void **extra) {
  return extra ? hipErrorInvalidValue : launch(function, {x, y, z, width, height, depth, shared}, stream, parameters, false);
}

hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned width,
                                            unsigned height, unsigned depth, unsigned shared, hipStream_t stream,
                                            void **parameters) {
  return launch(function, {x, y, z, width, height, depth, shared}, stream, parameters, true);
}

// The test defines FUNCTIONS as DESCRIBE(name) for each function that the driver calls.
const char *declarations() {
  static std::string text;
#define DESCRIBE(name) text += #name " " + letters(name) + "\n";
  text.clear();
  FUNCTIONS
  return text.c_str();
}
}
