#pragma once

#include <string>

// Endings that run no destructors: a signal, or the abort of a job.
namespace scalebench::cluster {

// From now on SIGINT and SIGTERM end the process with that exit code, saying so if `aloud`.
void exit_on_interruption(bool aloud, int code = 1);

// What such a signal writes to standard output. It replaces the earlier text.
void print_on_interruption(std::string text);

// The text is dropped unless this is called again within `seconds`. A process that has been frozen
// for longer must not speak over the one that took its place.
void renew_interruption_text(double seconds);

// Names the one file, such as a lock, that such an ending removes; null for none. The text must
// last until another is named.
void set_leftover(const char* path);

// Safe in a signal handler.
void remove_leftover();

}  // namespace scalebench::cluster
