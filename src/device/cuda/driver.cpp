#include "device/driver/driver.hpp"

#include <dlfcn.h>

namespace scalebench::device {

Driver this_driver() {
  return {[](const char* name) {
    static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);  // NCCL uses it too
    return library == nullptr ? nullptr : dlsym(library, name);
  }};
}

}  // namespace scalebench::device
