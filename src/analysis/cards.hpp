#pragma once

#include <string_view>

#include "cards/gpu_catalogue.hpp"
#include "results/records.hpp"

// What is known of the card behind a set of results.
namespace scalebench::analysis {

// Whether two names mean one card, as "1080ti" and "GeForce GTX 1080 Ti" do.
bool same_gpu(std::string_view a, std::string_view b);

// By the GPU's name or, with none, the label. All NaN for a card that the catalogue lacks.
const GpuSpec& spec_of(const results::Curve& curve);

// From the catalogue, in the curve's precision. NaN where unknown.
results::Ceilings rated_ceilings(const results::Curve& curve);

// Model FLOPs utilisation: the model's own FLOP/s at this rate, over the rated peak of the point's
// GPUs. NaN unless scalebench measured the point on GPUs of its own, whose peak is known.
double flops_utilisation(const results::Curve& curve, const results::Point& point,
                         double images_per_sec);

// From the file's probes of the curve's label.
results::Ceilings probed_ceilings(const results::Results& results, const results::Curve& curve);

// Sets each probe case's peak where it is missing and the catalogue or the driver knows it.
void set_peaks(results::Probe& probe);

// Adds the peaks and rooflines that an older release did not store.
void add_missing_figures(results::Results& results);

}  // namespace scalebench::analysis
