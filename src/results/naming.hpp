#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "results/records.hpp"

// How messages and titles speak of records.
namespace scalebench::results {

// Such as "1 GPU" or "2 GPUs".
std::string counted(std::size_t count, std::string_view noun);

// People count a language model's work in tokens. These give "images/sec" or "tokens/sec", and a
// stored figure, which counts images or sequences, in that unit.
std::string rate_unit(const Curve& curve);
double in_rate_unit(const Curve& curve, double stored);
Estimate in_rate_unit(const Curve& curve, const Estimate& stored);

// Such as "shard full, recompute" and "--shard full --recompute". Empty for plain data parallelism.
std::string layout_name(const Parallelism& parallelism);
std::string layout_options(const Parallelism& parallelism);

// Such as "resnet50 fp16, shard full". The second leaves out the layout.
std::string work_name(const Curve& curve);
std::string work_name_in_any_layout(const Curve& curve);

// Such as "resnet50 fp16, batch 64". Under strong scaling, it gives the global batch.
std::string curve_name(const Curve& curve);

// Such as "resnet50 fp16, batch 64, 2 GPUs".
std::string point_name(const Curve& curve, const Point& point);

// Where the curves have several labels, a name begins with its own: "H200, resnet50 fp16".
class NamesIn {
 public:
  explicit NamesIn(const Results& results);

  [[nodiscard]] bool have_labels() const { return have_labels_; }

  // Such as "H200, ", or nothing.
  [[nodiscard]] std::string prefix(const Curve& curve) const {
    return have_labels_ ? curve.label + ", " : "";
  }
  [[nodiscard]] std::string of(const Curve& curve) const {
    return prefix(curve) + curve_name(curve);
  }
  [[nodiscard]] std::string of(const Curve& curve, const Point& point) const {
    return prefix(curve) + point_name(curve, point);
  }

 private:
  bool have_labels_;
};

}  // namespace scalebench::results
