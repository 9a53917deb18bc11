#include "check/worker/worker.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <cstdio>

#include "check/worker/rig.hpp"
#include "cluster/collectives.hpp"
#include "cluster/host.hpp"
#include "device/cuda/cuda_device.hpp"
#include "error/error.hpp"
#include "job/launch_checks.hpp"

namespace scalebench::check {
namespace {

constexpr const char* kBusy = "Another process uses the GPU, so it gets no load.";

// Host copies are slower from the memory of a far socket.
void move_near(const std::vector<int>& nearby) {
  cpu_set_t set{};
  for (const int cpu : cluster::allowed_cpus()) {
    if (std::ranges::binary_search(nearby, cpu)) CPU_SET(cpu, &set);
  }
  if (CPU_COUNT(&set) > static_cast<int>(cluster::kOneCore)) sched_setaffinity(0, sizeof set, &set);
}

void note_no_cuda(GpuEvidence& evidence, const std::string& error) {
  const std::string fix(measure::fix_for(error));
  evidence.outcomes[Check::start] = rules::failure(
      error + ".", fix.empty() ? "See nvidia-smi and dmesg, and reboot the node." : fix + ".");
  evidence.stopped = "CUDA cannot start.";
}

void test_alone(Rig& rig) {
  GpuEvidence& evidence = rig.evidence;
  evidence.board = rig.sensors->board();
  evidence.before = rig.sense();
  evidence.load = measure::load_of({{0, rig.sensors->read()}});
  if (!rig.task.gpu.error.empty()) return note_no_cuda(evidence, rig.task.gpu.error);
  if (is_busy(evidence.before->condition, 0)) {
    evidence.stopped = kBusy;
  } else if (evidence.before->health.partitioned) {
    evidence.stopped = "The GPU is split into MIG instances, so it gets no load.";
  }
  try {
    rig.run(Check::start, [&] {
      rig.open({});
      evidence.outcomes[Check::start] = {Status::pass};
    });
  } catch (const device::CudaCannotStart& error) {
    note_no_cuda(evidence, error.what());
  } catch (const device::UnfitBuild& error) {
    evidence.stopped = fmt::format("This build cannot use the GPU: {}.", error.what());
  }
  if (!evidence.stopped.empty()) return;

  test_quickly(rig);
  if (rig.task.level >= Level::standard) {
    test_memory_patterns(rig);
    test_training(rig);
  }
  evidence.after = rig.sense();
}

void test_together(Rig& rig) {
  const bool pair = rig.task.stage == Stage::pair;
  const auto group = rig.line.group(rig.task.rank, rig.task.ranks);
  if (cluster::any(*group, is_busy(rig.sensors->condition(), 0))) {
    rig.evidence.rates[pair ? Check::network : Check::allreduce] = {
        .status = results::Status::unsupported, .reason = "another process uses one of the GPUs"};
    return;
  }
  rig.open(rig.task.neighbours);
  if (pair) {
    test_network(rig, *group);
  } else {
    test_node_links(rig, *group);
  }
  rig.evidence.after = rig.sense();
}

}  // namespace

bool is_busy(const device::Condition& condition, int own) {
  return measure::other_processes(condition, own) > 0;
}

void Rig::begin(Check check) {
  evidence.current = check;
  Line::send(Word::evidence, pack(evidence));
}

void Rig::run(Check check, const std::function<void()>& test) {
  if (!evidence.stopped.empty()) return;
  begin(check);
  try {
    test();
  } catch (const Unsupported& error) {
    evidence.outcomes[check] = {Status::skip, fmt::format("It cannot run: {}.", error.what())};
  } catch (const OutOfMemory& error) {
    evidence.outcomes[check] = {Status::skip, fmt::format("It {}.", error.what())};
  }
  if (!is_busy(sensors->condition(), 1)) return;
  evidence.rates.erase(check);
  evidence.stopped = kBusy;
}

Sensed Rig::sense() const {
  return measure::sense(*sensors, task.seconds_so_far + task.burn_seconds);
}

void Rig::open(const std::vector<Gpu>& peers) {
  move_near(sensors->nearby_cpus());
  device = machine.open(task.gpu, peers);
  prober = machine.prober();
  const device::DeviceInfo info = device->info();
  evidence.memory_bytes = static_cast<double>(info.memory_bytes);
  evidence.compute_capability = info.compute_capability;
  evidence.multiprocessors = info.multiprocessors;
}

void serve(Machine& machine) {
  Line line;
  const auto task = unpack<Task>(line.receive());
  // It outlives the last message, since closing a faulty GPU may hang.
  Rig rig{machine, line, task};
  try {
    if (task.stage == Stage::survey) {
      Survey survey;
      Line::patiently(machine.start_seconds(), [&] { survey = machine.survey(); });
      Line::send(Word::evidence, pack(survey));
    } else {
      Line::patiently(machine.start_seconds(), [&] { rig.sensors = machine.sensors(task.gpu); });
      if (task.stage == Stage::alone) {
        test_alone(rig);
      } else {
        test_together(rig);
      }
      Line::send(Word::evidence, pack(rig.evidence));
    }
    std::fflush(stdout);
    Line::send(Word::done);
  } catch (const std::exception& error) {
    Line::send(Word::error, measure::with_fix(error.what()));
  }
}

}  // namespace scalebench::check
