#include <algorithm>
#include <utility>

#include "cards/gpu_catalogue.hpp"
#include "check/virtual_node/machine.hpp"
#include "text/text.hpp"

namespace scalebench::test {
namespace {

using AnyTrial = std::unique_ptr<device::Trial>;

class PacedTrial final : public device::Trial {
 public:
  PacedTrial(device::TrialFacts facts, double per_second)
      : facts_(std::move(facts)), per_second_(per_second) {}

  double time(int repeats) override { return 1000 * repeats * facts_.work / per_second_; }
  bool correct() override { return true; }
  device::TrialFacts facts() override { return facts_; }

 private:
  device::TrialFacts facts_;
  double per_second_;
};

AnyTrial paced(device::TrialFacts facts, double per_second) {
  if (!(per_second > 0)) throw Unsupported("the node's description has no rate for it");
  return std::make_unique<PacedTrial>(std::move(facts), per_second);
}

AnyTrial moving(std::size_t bytes, double gb_per_sec, std::string note = "") {
  return paced({.work = static_cast<double>(bytes), .note = std::move(note)}, 1e9 * gb_per_sec);
}

class VirtualProber final : public device::Prober {
 public:
  VirtualProber(const NodeDescription& node, int gpu, int on_node)
      : node_(node), gpu_(gpu), on_node_(on_node) {}

  [[nodiscard]] device::ProbeLimits limits() const override {
    return {.bytes = std::size_t{4} << 30, .matrix_order = rules::kJudgedGemmOrder};
  }

  AnyTrial gemm(plan::Precision precision, int /*order*/) override {
    if (precision != (rate("cc") >= 70 ? plan::Precision::fp16 : plan::Precision::fp32)) {
      throw Unsupported("the node's description has only the GEMM that `check` times");
    }
    device::TrialFacts facts{.work = kFlops, .hertz = hertz()};
    if (facts.hertz && rate("max_clock") > 0) {
      // CUDA gives the rated boost clock. On a graphics card, NVML's highest clock is far above it.
      const std::string name = text::lower_case(node_.text("name", gpu_));
      const bool graphics = text::contains(name, "tx") || text::contains(name, "titan");
      facts.clock_share = std::min(1.0, rate("clock") / (rate("max_clock") * (graphics ? 0.8 : 1)));
    }
    return paced(facts, 1e12 * rate("gemm"));
  }

  AnyTrial fma(plan::DataType type) override {
    if (type != plan::DataType::f32) throw Unsupported("the node's description has only fp32");
    device::TrialFacts facts{.work = kFlops, .hertz = hertz()};
    if (facts.hertz) {
      const analysis::GpuSpec* listed = analysis::find_gpu(node_.text("name", gpu_));
      facts.ceiling = std::max(1e12 * rate("fp32") / 0.98,
                               listed == nullptr ? 0 : 2 * listed->cores * *facts.hertz);
    }
    return paced(facts, 1e12 * rate("fp32"));
  }

  AnyTrial memory(device::Traffic /*traffic*/, std::size_t bytes) override {
    device::TrialFacts facts{.work = static_cast<double>(bytes)};
    if (rate("bandwidth_peak") > 0) facts.ceiling = 1e9 * rate("bandwidth_peak");
    return paced(facts, 1e9 * rate("bandwidth"));
  }

  AnyTrial complex_multiply(device::Warmth /*warmth*/, std::size_t bytes) override {
    return moving(bytes, rate("bandwidth"));
  }

  AnyTrial occupancy(std::size_t bytes) override { return moving(bytes, rate("bandwidth")); }

  AnyTrial host_transfer(device::Direction direction, std::size_t bytes) override {
    return moving(bytes, rate(direction == device::Direction::to_gpu ? "h2d" : "d2h"));
  }

  // The described rate is that of the best pair. No copy beats the links that it crosses.
  AnyTrial peer_transfer(const std::string& uuid, std::size_t bytes) override {
    const int peer = node_.gpu_with(uuid);
    double gb_per_sec = std::min(rate("peer"), node_.number("peer", peer));
    if (const int links = node_.links_between(gpu_, peer); links > 0) {
      gb_per_sec = std::min(gb_per_sec, 0.94 * links * node_.link_gb_per_sec(gpu_));
    } else if (node_.links_up(gpu_) + node_.links_up(peer) > 0) {
      gb_per_sec = std::min({gb_per_sec, 0.8 * rate("d2h"), 0.8 * node_.number("h2d", peer)});
    }
    const bool direct = node_.on("peer_access", gpu_) && node_.on("peer_access", peer);
    return moving(bytes, gb_per_sec, direct ? "peer access" : "no peer access");
  }

  AnyTrial collective(device::Communicator& /*link*/,
                      const cluster::CollectiveCall& call) override {
    const double bus = rate(call.ranks > on_node_ ? "network" : "allreduce") *
                       (call.kind == cluster::CollectiveKind::allreduce ? 1 : 0.7);
    return moving(call.count * sizeof(float), bus / bus_share(call.kind, call.ranks));
  }

 private:
  static constexpr double kFlops = 1e11;

  [[nodiscard]] double rate(const char* key) const { return node_.number(key, gpu_); }

  [[nodiscard]] std::optional<double> hertz() const {
    return rate("clock") > 0 ? std::optional(1e6 * rate("clock")) : std::nullopt;
  }

  const NodeDescription& node_;
  int gpu_, on_node_;
};

}  // namespace

std::unique_ptr<device::Prober> virtual_prober(const NodeDescription& node, int gpu, int on_node) {
  return std::make_unique<VirtualProber>(node, gpu, on_node);
}

}  // namespace scalebench::test
