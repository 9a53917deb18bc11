#include "job/job_start.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <set>

#include "cluster/host.hpp"
#include "cluster/placement.hpp"
#include "device/cpu/cpu_device.hpp"
#include "device/cuda/cuda_device.hpp"
#include "device/driver/driver.hpp"
#include "embedded/build_info.hpp"
#include "error/error.hpp"
#include "job/hardware_warnings.hpp"
#include "job/launch_checks.hpp"
#include "job/progress_meter.hpp"
#include "job/telemetry.hpp"
#include "results/naming.hpp"
#include "results/packing.hpp"
#include "text/text.hpp"

namespace scalebench::measure {
namespace {

using cluster::Group;
using cluster::RankView;

const auto kProcessStart = std::chrono::steady_clock::now();

std::vector<Settings> gather_settings(Group& world, const Settings& own) {
  std::vector<std::string> fields;
  for (const auto& [key, value] : own) fields.insert(fields.end(), {key, value});
  std::vector<Settings> all;
  for (const std::string& bytes : world.gather(cluster::pack(fields))) {
    fields = cluster::unpack(bytes);
    Settings& settings = all.emplace_back();
    for (std::size_t i = 0; i < fields.size(); i += 2) settings[fields[i]] = fields[i + 1];
  }
  return all;
}

std::vector<RankView> gather_views(Group& world, const RankView& own) {
  std::vector<std::string> fields{own.host, std::to_string(own.node)};
  for (const auto& [name, uuid] : own.gpus) fields.insert(fields.end(), {name, uuid});
  std::vector<RankView> all;
  for (const std::string& bytes : world.gather(cluster::pack(fields))) {
    fields = cluster::unpack(bytes);
    all.push_back({fields[0], std::stoi(fields[1])});
    for (std::size_t i = 2; i < fields.size(); i += 2) {
      all.back().gpus.push_back({fields[i], fields[i + 1]});
    }
  }
  return all;
}

Settings nccl_settings() {
  Settings settings = cluster::current_environment();
  std::erase_if(settings, [](const auto& entry) { return !entry.first.starts_with("NCCL_"); });
  return settings;
}

// NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
void let_nccl_share(int rank, bool one_node) {
  setenv("NCCL_HOSTID", fmt::format("scalebench-rank-{}", rank).c_str(), 1);
  setenv("NCCL_IB_DISABLE", "1", 0);
  if (one_node) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
}

// The steps of a start, in their order.
class Start {
 public:
  Start(cluster::Session& session, const JobOptions& options)
      : session_(session),
        world_(session.world()),
        options_(options),
        view_{cluster::host_name(), session.node()},
        gpus_(options.device == device::Kind::cuda) {}

  void look_around() {
    session_.watchdog().enter({"looking for GPUs", "See whether nvidia-smi hangs too"});
    on_every_rank([&] {
      if (!gpus_) return;
      std::vector<device::DeviceInfo> gpus = device::visible_gpus();
      if (options_.select_gpus.empty()) own_warnings_ = leave_out_old_gpus(gpus, view_.host);
      for (const auto& gpu : gpus) view_.gpus.push_back({gpu.name, gpu.uuid});
    });
    views_ = gather_views(world_, view_);
    Settings agreed = options_.must_agree;
    agreed["--device"] = device::name_of(options_.device);
    agreed["the build"] = embedded::commit();
    require_agreement(agreed, "Give every rank the same command, config and program");
  }

  void place() {
    if (!gpus_) return;
    std::vector<std::string> placed;
    cluster::together(world_, [&] {
      if (world_.rank() > 0) return;
      placed = cluster::place_ranks(views_, options_.select_gpus, options_.share_gpu);
    });
    placed = cluster::unpack(world_.broadcast(cluster::pack(placed), 0));
    uuid_ = placed.at(world_.rank());
    shared_ = std::set(placed.begin(), placed.end()).size() < placed.size();
    if (shared_) let_nccl_share(world_.rank(), !cluster::any(world_, view_.node != 0));
  }

  void open() {
    session_.watchdog().enter({"opening the device", "See whether nvidia-smi hangs too"});
    on_every_rank([&] {
      if (!gpus_) {
        device_ = device::open_cpu_device();
        sensors_ = std::make_unique<device::Sensors>();
        return;
      }
      auto sensors =
          std::async(std::launch::async, device::open_gpu_sensors, device::this_driver(), uuid_);
      device_ = device::open_cuda_device(uuid_);
      sensors_ = sensors.get();
      cluster::widen_binding(sensors_->nearby_cpus());
    });
  }

  // srun deals ranks across the sockets in turn, but GPUs are numbered socket by socket. The ranks
  // trade their CPUs and not their GPUs, so each point keeps its GPUs.
  void move_near_gpu() {
    if (!gpus_) return;
    const cluster::RankCpus here{cluster::allowed_cpus(), sensors_->nearby_cpus()};
    const std::vector<int> cpus = traded_cpus(*world_.split(view_.node, world_.rank()), here);
    if (cpus != here.own) cluster::bind_to_cpus(cpus);
    if (!are_far(cluster::allowed_cpus(), here)) return;
    own_warnings_.push_back(
        {"far_cpus",
         fmt::format("On {}, {} is driven from CPUs {}, but its own are {}. That slows transfers "
                     "through host memory. Launch with srun --cpu-bind=none on a whole node, or "
                     "mpirun --bind-to none.",
                     view_.host, uuid_, cluster::cpu_list(cluster::allowed_cpus()),
                     cluster::cpu_list(here.near_gpu)),
         uuid_});
  }

  Job describe() {
    session_.watchdog().enter({"checking the launch"});
    Job job = bare_job();
    results::System& system = job.system;
    system.commit = embedded::commit();
    system.settings = settings_;
    system.versions = device_->library_versions();
    system.versions["mpi"] = cluster::mpi_version();
    if (auto driver = sensors_->driver_version(); !driver.empty())
      system.versions["driver"] = driver;
    Settings libraries = system.versions;
    const auto driver = libraries.extract("driver");  // nodes may differ in it and work together
    require_agreement(libraries, "Load the same modules or container on every node");
    system.ranks = share_ranks(driver ? driver.mapped() : "");
    if (gpus_) check_gpus(job);
    job.warnings = abridged(job.warnings);
    return job;
  }

 private:
  void on_every_rank(const std::function<void()>& work) {
    cluster::together(world_, work, [&](const std::exception& error) {
      return fmt::format("{}{}: {}", view_.host, uuid_.empty() ? "" : " (" + uuid_ + ")",
                         with_fix(error.what()));
    });
  }

  void require_agreement(const Settings& own, const std::string& fix) {
    const std::string difference = first_disagreement(gather_settings(world_, own), views_);
    cluster::together(world_, [&] {
      if (!difference.empty()) throw InputError(difference + ". " + fix);
    });
  }

  Job bare_job() {
    cluster::Watchdog& watchdog = session_.watchdog();
    const auto meter = std::make_shared<ProgressMeter>(
        stderr_reaches_terminal(),
        [] {
          return std::chrono::duration<double>(std::chrono::steady_clock::now() - kProcessStart)
              .count();
        },
        [speaks = world_.rank() == 0](const std::string& text) {
          if (speaks) std::fputs(text.c_str(), stderr);
        });
    return {.world = world_,
            .device = *device_,
            .sensors = *sensors_,
            .options = options_,
            .shared_gpu = shared_,
            .enter =
                [&watchdog, meter](auto& phase, auto& advice) {
                  watchdog.enter({phase, advice});
                  meter->show({});
                },
            .progress =
                [&watchdog, meter] {
                  watchdog.progress();
                  meter->tick();
                },
            .say = [meter](const std::string& line) { meter->say(text::printable(line)); },
            .show = [meter](const Activity& activity) { meter->show(activity); },
            .abort = cluster::abort_job};
  }

  std::vector<results::RankRecord> share_ranks(const std::string& driver) {
    const device::DeviceInfo info = device_->info();
    results::RankRecord own{.host = view_.host,
                            .driver = driver,
                            .gpu = info.name,
                            .uuid = uuid_,
                            .pci_address = info.pci_address,
                            .cpu_set = cluster::cpu_list(cluster::allowed_cpus()),
                            .node = view_.node,
                            .memory_bytes = static_cast<double>(info.memory_bytes)};
    if (gpus_) {
      own.compute_capability = info.compute_capability;
      own.multiprocessors = info.multiprocessors;
    }
    const std::string all = world_.broadcast(cluster::pack(world_.gather(results::pack(own))), 0);
    std::vector<results::RankRecord> ranks;
    std::map<int, int> numbers;
    for (const std::string& bytes : cluster::unpack(all)) {
      auto& rank = ranks.emplace_back(results::unpack<results::RankRecord>(bytes));
      rank.node = numbers.emplace(rank.node, numbers.size()).first->second;
    }
    return ranks;
  }

  template <typename Record>
  void gather_into(std::vector<Record>& all, const std::vector<Record>& own) {
    for (const std::string& bytes : world_.gather(results::pack(own))) {
      std::ranges::move(results::unpack<std::vector<Record>>(bytes), std::back_inserter(all));
    }
  }

  void check_gpus(Job& job) {
    const std::vector<results::RankRecord>& ranks = job.system.ranks;
    const int rank = world_.rank();
    const rules::Sensed sensed = sense(*sensors_);
    const auto is_rdma = [](auto port) { return port.kind != device::NetworkPort::Kind::ethernet; };
    Surroundings here{.host = view_.host,
                      .uuid = uuid_,
                      .nodes = node_count(job, world_.size()),
                      .ranks_on_node = 0,
                      .ranks_on_gpu = ranks_on_device(job, world_.size()),
                      .cpus = cluster::allowed_cpus().size(),
                      .limits = cluster::host_limits(),
                      .rdma = std::ranges::any_of(sensors_->network_ports(), is_rdma),
                      .condition = sensed.condition};
    std::vector<results::LinkRecord> links;
    for (int peer = 0; peer < world_.size(); ++peer) {
      if (ranks[peer].node != ranks[rank].node) continue;
      ++here.ranks_on_node;
      if (peer <= rank || ranks[peer].uuid == uuid_) continue;
      const device::PeerLink link = sensors_->link_to(ranks[peer].uuid);
      links.push_back({rank, peer, link.name, link.peer_access});
      // CUDA_VISIBLE_DEVICES hides a GPU from CUDA alone; a cgroup hides it from NVML too.
      here.peer_hidden |= link.name.empty() && std::ranges::count(view_.gpus, ranks[peer].uuid,
                                                                  &cluster::VisibleGpu::uuid) == 0;
    }
    gather_into(job.system.links, links);
    gather_into(job.warnings, own_warnings_);
    gather_into(job.warnings, surroundings_warnings(here));
    gather_into(job.warnings, health_warnings(ranks[rank], sensed, sensors_->board()));

    const std::string difference = first_disagreement(gather_settings(world_, settings_), views_);
    if (rank > 0) return;
    if (!difference.empty()) {
      job.warnings.push_back({"unlike_settings", difference + ". Pass a setting to every rank with "
                                                              "mpirun -x NAME or srun --export."});
    }
    if (const auto mixed = mixed_warning(views_, ranks, !options_.select_gpus.empty())) {
      job.warnings.push_back(*mixed);
    }
  }

  cluster::Session& session_;
  Group& world_;
  const JobOptions& options_;
  const Settings settings_ = nccl_settings();  // the user's, before any of ours
  RankView view_;
  const bool gpus_;
  std::vector<RankView> views_;  // on rank 0
  std::vector<results::Warning> own_warnings_;
  std::string uuid_;
  bool shared_ = false;
  std::unique_ptr<device::Device> device_;
  std::unique_ptr<device::Sensors> sensors_;
};

}  // namespace

void with_job(cluster::Session& session, const JobOptions& options,
              const std::function<void(Job&)>& work) {
  Start start(session, options);
  start.look_around();
  start.place();
  start.open();
  start.move_near_gpu();
  Job job = start.describe();
  const int ranks = job.world.size();
  job.say(fmt::format("{} on {}: {}{}", results::counted(ranks, "rank"),
                      results::counted(node_count(job, ranks), "node"), gpu_name(job),
                      job.shared_gpu ? ", shared, so this checks function and not scaling" : ""));
  for (const results::Warning& warning : job.warnings) job.say("warning: " + warning.text);
  work(job);
  job.enter("closing the device", "");
}

}  // namespace scalebench::measure
