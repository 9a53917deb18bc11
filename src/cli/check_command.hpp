#pragma once

#include "check/worker/machine.hpp"
#include "cli/command.hpp"

namespace scalebench::cli {

// The command `check`, whose workers test this machine. They start the running program again, with
// the words `check --worker`.
Command check_command_on(const check::MakeMachine& make_machine);

}  // namespace scalebench::cli
