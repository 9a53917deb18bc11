#include "plan/ir/operands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "plan/ir/transformer_operands.hpp"

namespace scalebench::plan {
namespace {

// Everything about an action that the planner and the tuner need. Kinds and roles are stored in
// results files, so some keep older words: "gate" for a ReLU mask, and "cross" for a wgrad GEMM.
class Description : public TransformerDescription {
 public:
  template <class... Alternatives>
  explicit Description(const std::variant<Alternatives...>& action,
                       std::vector<const Tensor*>* found_fields = nullptr) {
    fields = found_fields;
    constexpr std::size_t kUsualOperands = 12;
    operands.reserve(kUsualOperands);
    std::visit([this](const auto& alternative) { describe(alternative); }, action);
  }

  std::vector<Description> parts;  // of a Fused action, with only the operands that lie in memory

 private:
  using TransformerDescription::describe;

  // A 1x1 window with a stride reads only the pixels that it lands on.
  void slides_over(const Tensor& x) {
    const bool skips = window->height * window->width == 1;
    add(Access::read, skips ? 1.0 / (window->stride * window->stride) : 1, {{"x", x}});
  }

  void part(const Norm& n) {
    reads({{"x", n.x}, {"sums", n.sums}, {"scale", n.scale}, {"shift", n.shift}});
    if (n.sums) {
      updates({{"running", n.running}});
      writes({{"moments", n.moments}});
    } else {
      reads({{"running", n.running}, {"moments", n.moments}});
    }
  }
  void part(const GradientSums& s) {
    reads({{"x", s.x}, {"moments", s.moments}});
    updates({{"sums", s.sums}});
  }
  void part(const NormGradient& n) {
    reads({{"x", n.x}, {"moments", n.moments}, {"scale", n.scale}, {"sums", n.sums}});
    writes({{"dx", n.dx}, {"dscale", n.dscale}, {"dshift", n.dshift}});
  }

  void describe(const ConvForward& a) {
    kind = "conv_forward";
    window = &a.window;
    activation = a.activation;
    slides_over(a.x);
    reads({{"weights", a.weights}, {"bias", a.bias}});
    writes({{"y", a.y}});
    updates({{"sums", a.sums}});
  }
  void describe(const ConvDgrad& a) {
    kind = "conv_data_gradient";
    window = &a.window;
    reads({{"dy", a.dy}, {"weights", a.weights}, {"addend", a.addend}, {"gate", a.relu_mask}});
    writes({{"dx", a.dx}});
    part(a.gradient_sums);
  }
  void describe(const ConvWgrad& a) {
    kind = "conv_weight_gradient";
    window = &a.window;
    slides_over(a.x);
    reads({{"dy", a.dy}});
    a.adds ? updates({{"dw_sum", a.dw}}) : writes({{"dw", a.dw}});
  }
  void describe(const ChannelSums& a) {
    kind = "channel_sums";
    reads({{"x", a.x}});
    updates({{"sums", a.sums}});
  }
  void describe(const Normalize& a) {
    kind = "normalize";
    activation = a.activation;
    part(a.first);
    part(a.second);
    reads({{"image_gate", a.gate}});
    writes({{"y", a.y}, {"mask", a.mask}});
    updates({{"sums", a.sums}});
  }
  void describe(const ReluGradient& a) {
    kind = "gate_gradient";
    for (const Tensor& addend : a.addends) reads({{"addend", addend}});
    reads({{"gate", a.relu_mask}});
    writes({{"g", a.g}});
    part(a.first);
    part(a.second);
  }
  void describe(const NormalizeGradient& a) {
    kind = "normalize_gradient";
    reads({{"g", a.g}, {"gate", a.relu_mask}});
    part(a.first);
    part(a.second);
  }
  void describe(const ActivationGradient& a) {
    kind = "activation_gradient";
    activation = a.activation;
    reads({{"dy", a.dy}, {"image_gate", a.gate}, {"dmeans", a.dmeans}});
    part(a.norm);
    writes({{"g", a.g}});
    updates({{"sums", a.sums}});
  }
  void describe(const ImageSums& a) {
    kind = "image_sums";
    activation = a.activation;
    part(a.norm);
    reads({{"dy", a.dy}});
    updates({{"y", a.y}});
  }
  void describe(const Excite& a) {
    kind = "excite";
    reads({{"means", a.means}, {"w1", a.w1}, {"b1", a.b1}, {"w2", a.w2}, {"b2", a.b2}});
    writes({{"hidden", a.hidden}, {"image_gate", a.gate}});
  }
  void describe(const ExciteGradient& a) {
    kind = "excite_gradient";
    reads({{"dgate", a.dgate}, {"image_gate", a.gate}, {"hidden", a.hidden}});
    reads({{"w1", a.w1}, {"w2", a.w2}});
    writes({{"dlogits", a.dlogits}, {"dhidden", a.dhidden}, {"dmeans", a.dmeans}});
  }
  void describe(const ExciteWgrad& a) {
    kind = "excite_weight_gradient";
    reads({{"means", a.means}, {"hidden", a.hidden}});
    reads({{"dhidden", a.dhidden}, {"dlogits", a.dlogits}});
    writes({{"dw1", a.dw1}, {"db1", a.db1}, {"dw2", a.dw2}, {"db2", a.db2}});
  }
  void describe(const ScaleRows& a) {
    kind = "scale_rows";
    reads({{"weights", a.weights}, {"bias", a.bias}, {"scale", a.scale}});
    writes({{"scaled_weights", a.scaled_weights}, {"scaled_bias", a.scaled_bias}});
  }
  void describe(const ScaleRowsGradient& a) {
    kind = "scale_rows_gradient";
    reads({{"weights", a.weights}, {"bias", a.bias}, {"scale", a.scale}});
    reads({{"wgrad", a.wgrad}, {"sums", a.sums}});
    writes({{"dw", a.dw}, {"dbias", a.dbias}, {"dscale", a.dscale}});
  }
  void describe(const FusedConv1x1& a) {
    kind = "fused_pointwise";
    activation = a.activation;
    reads({{"x", a.x}, {"weights", a.weights}});
    reads({{"extra_x", a.extra_x}, {"extra_weights", a.extra_weights}});
    reads({{"multiplier", a.multiplier}, {"offset", a.offset}});
    reads({{"addend", a.addend}, {"gate", a.relu_mask}});
    writes({{"y", a.y}, {"mask", a.mask}});
    updates({{"sums", a.sums}});
    part(a.gradient_sums);
  }
  void describe(const Transpose& a) {
    kind = "transpose";
    reads({{"x", a.x}});
    writes({{"y", a.y}});
  }
  void describe(const FoldNorm& a) {
    kind = "fold_norm";
    reads({{"weights", a.weights}, {"gram", a.gram}, {"input_sums", a.input_sums}});
    reads({{"scale", a.scale}, {"shift", a.shift}, {"other_offset", a.other_offset}});
    updates({{"running", a.running}});
    writes({{"moments", a.moments}, {"multiplier", a.multiplier}, {"offset", a.offset}});
    writes({{"spread", a.spread}, {"scaled", a.scaled}});
  }
  void describe(const FoldNormGradient& a) {
    kind = "fold_norm_gradient";
    reads({{"weights", a.weights}, {"spread", a.spread}, {"input_sums", a.input_sums}});
    reads({{"scale", a.scale}, {"moments", a.moments}, {"cross", a.wgrad}, {"sums", a.sums}});
    writes({{"dw", a.dw}, {"dscale", a.dscale}, {"dshift", a.dshift}});
    writes({{"direct", a.direct}, {"feedback", a.feedback}});
    updates({{"offset", a.offset}});
  }
  void describe(const MaxPool& a) {
    kind = "max_pool";
    window = &a.window;
    if (!a.norm) slides_over(a.x);
    part(a.norm);
    writes({{"y", a.y}, {"choice", a.choice}, {"winner", a.winner}, {"mask", a.mask}});
  }
  void describe(const MaxPoolGradient& a) {
    kind = "max_pool_gradient";
    window = &a.window;
    reads({{"dy", a.dy}, {"choice", a.choice}});
    if (!a.norm) writes({{"dx", a.dx}});
    part(a.norm);
  }
  void describe(const AveragePool& a) {
    kind = "average_pool";
    window = &a.window;
    slides_over(a.x);
    writes({{"y", a.y}});
  }
  void describe(const AveragePoolGradient& a) {
    kind = "average_pool_gradient";
    window = &a.window;
    reads({{"dy", a.dy}});
    writes({{"dx", a.dx}});
  }
  void describe(const Randomize& a) {
    kind = "randomize";
    writes({{"y", a.y}});
  }
  void describe(const DrawLabels& a) {
    kind = "draw_labels";
    reads({{"step", a.step}});
    writes({{"labels", a.labels}});
  }
  void describe(const Dropout& a) {
    kind = "dropout";
    reads({{"step", a.step}, {"x", a.x}});
    writes({{"y", a.y}});
  }
  void describe(const DrawBatch& a) {
    kind = "draw_batch";
    reads({{"step", a.step}});
    add(Access::read, 1.0 * a.images.n / a.sampling.count,
        {{"pixels", a.pixels}, {"all_labels", a.all_labels}});
    writes({{"images", a.images}, {"labels", a.labels}});
  }
  void describe(const ScheduleRate& a) {
    kind = "schedule_rate";
    reads({{"step", a.step}});
    writes({{"learning_rate", a.learning_rate}});
  }
  void describe(const Fill& a) {
    kind = "fill";
    writes({{"y", a.y}});
  }
  void describe(const Convert& a) {
    kind = "convert";
    reads({{"x", a.x}, {"addend", a.addend}});
    writes({{"y", a.y}});
  }
  void describe(const Collective& a) {
    kind = name_of(a.kind);
    if (a.input == a.output) return updates({{"values", a.input}});
    reads({{"input", a.input}});
    writes({{"output", a.output}});
  }
  void describe(const FindOverflow& a) {
    kind = "find_overflow";
    reads({{"values", a.values}});
    updates({{"overflow", a.overflow}});
  }
  void describe(const Sgd& a) {
    kind = "sgd";
    reads({{"gradients", a.gradients}, {"loss_scale", a.loss_scale}, {"overflow", a.overflow}});
    reads({{"learning_rate", a.learning_rate}});
    updates({{"weights", a.weights}, {"velocity", a.velocity}});
    // It is only written, but a skipped step leaves it as it was.
    add(Access::update, 1, {{"working", a.working}});
  }
  void describe(const FinishStep& a) {
    kind = "finish_step";
    reads({{"loss", a.loss}, {"overflow", a.overflow}});
    updates({{"step", a.step}, {"skipped", a.skipped}, {"clean_steps", a.clean_steps}});
    updates({{"loss_scale", a.loss_scale}});
    add(Access::update, 0, {{"loss_log", a.loss_log}});  // only one entry is written
  }
  void describe(const Fused& a) {
    kind = a.kind;
    for (const auto& plain : a.parts) {
      Description& own = parts.emplace_back(plain, fields);
      std::erase_if(own.operands, [&](const Operand& operand) {
        return std::ranges::count(a.unstored, operand.tensor) > 0 ||
               (operand.access == Access::read &&
                std::ranges::count(operands, operand.tensor, &Operand::tensor) > 0);
      });
      operands.insert(operands.end(), own.operands.begin(), own.operands.end());
    }
  }
};

void append_signature(const Description& description, std::string& text) {
  text += description.kind;
  if (!description.parts.empty()) {
    for (const Description& part : description.parts) {
      text += &part == description.parts.data() ? ": " : " + ";
      append_signature(part, text);
    }
    return;
  }
  const auto end = std::back_inserter(text);
  if (const Window* w = description.window) {
    fmt::format_to(end, " {}x{}/{}+{},{}", w->height, w->width, w->stride, w->pad_height,
                   w->pad_width);
  }
  constexpr std::array kActivationNames{"", " relu", " relu6", " silu"};
  text += kActivationNames.at(static_cast<std::size_t>(description.activation));
  if (const Attention* a = description.attention) {
    fmt::format_to(end, " {} heads{}", a->heads, a->causal ? " causal" : "");
  }
  for (const auto& [role, t, access, passes] : description.operands) {
    fmt::format_to(end, " {}={}x{}x{}x{}:{}{}", role, t.n, t.c, t.h, t.w, name_of(t.type),
                   t.layout == Layout::nchw ? ":nchw" : "");
  }
}

}  // namespace

std::vector<Operand> operands_of(const Action& action) { return Description(action).operands; }

std::vector<Tensor*> operand_fields(Action& action) {
  std::vector<const Tensor*> found;
  const Description description(action, &found);
  std::vector<Tensor*> fields;
  for (const Tensor* field : found) {
    if (std::ranges::count(fields, field) == 0) fields.push_back(const_cast<Tensor*>(field));
  }
  if (auto* collective = std::get_if<Collective>(&action)) {
    return {&collective->input, &collective->output};
  }
  return fields;
}

bool libraries_can_run(const Action& action) {
  return std::holds_alternative<ConvForward>(action) || std::holds_alternative<ConvDgrad>(action) ||
         std::holds_alternative<ConvWgrad>(action) || std::holds_alternative<Gemm>(action) ||
         attention_of(action) != nullptr;
}

bool is_convolution(const Action& action) {
  if (const auto* fused = std::get_if<Fused>(&action)) {
    const auto& first = fused->parts.front();
    return !std::holds_alternative<Gemm>(first) &&
           !std::holds_alternative<AttentionGradient>(first);
  }
  return std::holds_alternative<ConvForward>(action) || std::holds_alternative<ConvDgrad>(action) ||
         std::holds_alternative<ConvWgrad>(action) || std::holds_alternative<FusedConv1x1>(action);
}

int groups_of(const Action& action) {
  if (const auto* a = std::get_if<ConvForward>(&action)) return a->x.c / a->weights.c;
  if (const auto* a = std::get_if<ConvDgrad>(&action)) return a->dx.c / a->weights.c;
  if (const auto* a = std::get_if<ConvWgrad>(&action)) return a->x.c / a->dw.c;
  return 1;
}

bool is_basic(const Action& action) {
  if (const auto* fused = std::get_if<Fused>(&action)) {
    return std::ranges::all_of(parts_of(action), [&](const Action& part) {
      const auto* norm = std::get_if<Normalize>(&part);
      return is_basic(part) &&
             (norm == nullptr || std::ranges::count(fused->unstored, norm->y) == 0);
    });
  }
  if (const auto* a = std::get_if<Normalize>(&action)) return a->is_basic();
  if (const auto* a = std::get_if<FusedConv1x1>(&action)) return a->activation <= Activation::relu;
  const auto* forward = std::get_if<ConvForward>(&action);
  const auto* wgrad = std::get_if<ConvWgrad>(&action);
  return groups_of(action) == 1 && !std::holds_alternative<ActivationGradient>(action) &&
         (forward == nullptr || forward->activation <= Activation::relu) &&
         (wgrad == nullptr || !wgrad->adds);
}

bool has_engines(const Action& action) {
  return libraries_can_run(action) || is_convolution(action) ||
         std::holds_alternative<Fused>(action) || std::holds_alternative<ClassifierLoss>(action);
}

const Attention* attention_of(const Action& action) {
  const auto* gradient = std::get_if<AttentionGradient>(&action);
  return gradient != nullptr ? &gradient->forward : std::get_if<Attention>(&action);
}

bool is_loss(const Action& action) {
  return std::holds_alternative<SoftmaxLoss>(action) ||
         std::holds_alternative<SplitTokenLoss>(action) ||
         std::holds_alternative<ClassifierLoss>(action);
}

std::string_view kind_of(const Action& action) { return Description(action).kind; }

std::string signature_of(const Action& action) {
  std::string text;
  append_signature(Description(action), text);
  return text;
}

}  // namespace scalebench::plan
