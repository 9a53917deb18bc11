#include "device/driver/driver.hpp"

namespace scalebench::device {

// A build that cannot load a GPU does not look for one.
Driver this_driver() { return {}; }

}  // namespace scalebench::device
