#include "device/cuda/enqueue.hpp"

#include <cstdint>
#include <stdexcept>

#include "kernels/layers/draw.hpp"
#include "kernels/layers/fold.hpp"
#include "kernels/layers/gate.hpp"
#include "kernels/layers/loss.hpp"
#include "kernels/layers/narrow_layer_norm.hpp"
#include "kernels/layers/norm.hpp"
#include "kernels/layers/pool.hpp"
#include "kernels/layers/update.hpp"
#include "kernels/transformer/transformer.hpp"

namespace scalebench::device::cuda {
namespace {

static_assert(kernels::kMaxAddends == plan::kMaxAddends);
static_assert(kernels::kScaleSlot == plan::kScaleSlot);

class Launcher {
 public:
  explicit Launcher(const LaunchContext& context) : context_(context), queue_(context.queue()) {}

  void operator()(const auto& /*other*/) const {
    throw std::logic_error("this action needs an engine or a communicator");
  }

  void operator()(const plan::ChannelSums& a) const {
    kernels::channel_sums(view(a.x), doubles(a.sums), queue_);
  }

  void operator()(const plan::Normalize& a) const {
    if (a.is_basic()) return kernels::normalize(arguments_of(a, context_), queue_);
    kernels::activate(activated_of(a, context_), view(a.y), view(a.mask), queue_);
  }

  void operator()(const plan::ActivationGradient& a) const {
    kernels::activation_gradient({{part(a.norm), a.activation, floats(a.gate)},
                                  view(a.dy),
                                  floats(a.dmeans),
                                  view(a.g),
                                  part(a.gradient_sums())},
                                 queue_);
  }

  void operator()(const plan::ImageSums& a) const {
    kernels::add_image_sums({part(a.norm), a.activation}, view(a.dy), static_cast<float>(a.factor),
                            floats(a.y), queue_);
  }

  void operator()(const plan::Excite& a) const {
    kernels::excite({a.gate.n, floats(a.means), view(a.w1), floats(a.b1), view(a.w2), floats(a.b2),
                     floats(a.hidden), floats(a.gate)},
                    queue_);
  }

  void operator()(const plan::ExciteGradient& a) const {
    kernels::excite_gradient(
        {a.gate.n, floats(a.dgate), floats(a.gate), floats(a.hidden), view(a.w1), view(a.w2),
         floats(a.dlogits), floats(a.dhidden), floats(a.dmeans)},
        queue_);
  }

  void operator()(const plan::ExciteWgrad& a) const {
    kernels::excite_wgrad({a.means.n, floats(a.means), floats(a.hidden), floats(a.dhidden),
                           floats(a.dlogits), view(a.dw1), view(a.db1), view(a.dw2), view(a.db2)},
                          queue_);
  }

  void operator()(const plan::ScaleRows& a) const {
    kernels::scale_rows({view(a.weights), floats(a.bias), floats(a.scale)}, view(a.scaled_weights),
                        view(a.scaled_bias), queue_);
  }

  void operator()(const plan::ScaleRowsGradient& a) const {
    kernels::scale_rows_gradient({{view(a.weights), floats(a.bias), floats(a.scale)},
                                  floats(a.wgrad),
                                  doubles(a.sums),
                                  view(a.dw),
                                  view(a.dbias),
                                  view(a.dscale)},
                                 queue_);
  }

  void operator()(const plan::ReluGradient& a) const {
    kernels::ReluGradient arguments{
        {}, view(a.relu_mask), view(a.g), part(a.first), part(a.second)};
    for (std::size_t i = 0; i < a.addends.size(); ++i) arguments.addends[i] = view(a.addends[i]);
    kernels::relu_gradient(arguments, queue_);
  }

  void operator()(const plan::NormalizeGradient& a) const {
    kernels::normalize_gradient(arguments_of(a, context_), queue_);
  }

  void operator()(const plan::Transpose& a) const {
    kernels::transpose(view(a.x), view(a.y), queue_);
  }

  void operator()(const plan::FoldNorm& a) const {
    kernels::fold_norm({view(a.weights), floats(a.gram), doubles(a.input_sums), floats(a.scale),
                        floats(a.shift), floats(a.spread), floats(a.running), floats(a.moments),
                        floats(a.multiplier), floats(a.offset), a.pixels,
                        static_cast<float>(a.epsilon), view(a.scaled), floats(a.other_offset)},
                       queue_);
  }

  void operator()(const plan::FoldNormGradient& a) const {
    kernels::fold_norm_gradient(
        {view(a.weights), floats(a.spread), doubles(a.input_sums), floats(a.scale),
         floats(a.moments), floats(a.wgrad), doubles(a.sums), view(a.dw), view(a.dscale),
         view(a.dshift), view(a.direct), view(a.feedback), floats(a.offset), a.pixels},
        queue_);
  }

  void operator()(const plan::MaxPool& a) const {
    kernels::max_pool({window_of(a.window), view(a.x), view(a.y), view(a.choice), part(a.norm),
                       view(a.winner), view(a.mask)},
                      queue_);
  }

  void operator()(const plan::MaxPoolGradient& a) const {
    kernels::max_pool_gradient(arguments_of(a, context_), queue_);
  }

  void operator()(const plan::AveragePool& a) const {
    kernels::average_pool({window_of(a.window), a.count_padding, view(a.x), view(a.y)}, queue_);
  }

  void operator()(const plan::AveragePoolGradient& a) const {
    kernels::average_pool_gradient({window_of(a.window), a.count_padding, view(a.dx), view(a.dy)},
                                   queue_);
  }

  void operator()(const plan::Randomize& a) const {
    kernels::randomize(view(a.y), a.channels, static_cast<float>(a.deviation), a.seed, a.first,
                       a.row_gap, queue_);
  }

  void operator()(const plan::DrawLabels& a) const {
    kernels::draw_labels(view(a.labels), a.classes, a.seed, ints(a.step), queue_);
  }

  void operator()(const plan::Dropout& a) const {
    kernels::dropout(view(a.x), view(a.y), static_cast<float>(a.rate), a.seed, ints(a.step),
                     queue_);
  }

  void operator()(const plan::DrawBatch& a) const {
    kernels::draw_batch({a.sampling, ints(a.step), context_.at<std::uint8_t>(a.pixels),
                         context_.at<std::uint8_t>(a.all_labels), view(a.images), ints(a.labels)},
                        queue_);
  }

  void operator()(const plan::ScheduleRate& a) const {
    kernels::schedule_rate(a.schedule, ints(a.step), floats(a.learning_rate), queue_);
  }

  void operator()(const plan::SoftmaxLoss& a) const { kernels::softmax_loss(part(a), queue_); }

  void operator()(const plan::Fill& a) const { kernels::fill(view(a.y), a.value, queue_); }

  void operator()(const plan::Convert& a) const {
    const auto factor = static_cast<float>(a.factor);
    if (a.addend)
      return kernels::accumulate(view(a.x), floats(a.addend), view(a.y), factor, queue_);
    kernels::convert(view(a.x), view(a.y), factor, queue_);
  }

  void operator()(const plan::FindOverflow& a) const {
    kernels::find_overflow(view(a.values), ints(a.overflow), queue_);
  }

  void operator()(const plan::Sgd& a) const {
    kernels::sgd({view(a.gradients), floats(a.loss_scale), ints(a.overflow), floats(a.weights),
                  floats(a.velocity), view(a.working), floats(a.learning_rate), plan::kMomentum,
                  plan::kWeightDecay},
                 queue_);
  }

  void operator()(const plan::FinishStep& a) const {
    kernels::finish_step({doubles(a.loss), ints(a.overflow), ints(a.step), ints(a.skipped),
                          ints(a.clean_steps), floats(a.loss_scale), view(a.loss_log),
                          a.dynamic_scale, plan::kStepsBeforeScaleGrows, a.passes},
                         queue_);
  }

  void operator()(const plan::Quantize& a) const {
    kernels::quantize(view(a.x), {{}, part(a.copy), doubles(a.sums)}, queue_);
  }

  void operator()(const plan::TransposeFp8& a) const {
    kernels::transpose_fp8(view(a.x), view(a.y), queue_);
  }

  void operator()(const plan::UpdateScales& a) const {
    kernels::update_scales(floats(a.slots), a.slots.c / plan::kScaleSlot, queue_);
  }

  void operator()(const plan::Gelu& a) const {
    kernels::gelu(view(a.x), {view(a.y), part(a.copy), nullptr}, queue_);
  }

  void operator()(const plan::GeluGradient& a) const {
    kernels::gelu_gradient(view(a.x), view(a.dy), {view(a.dx), part(a.copy), doubles(a.dx_sums)},
                           queue_);
  }

  void operator()(const plan::SwiGlu& a) const {
    kernels::swiglu(view(a.x), view(a.y), part(a.copy), queue_);
  }

  void operator()(const plan::SwiGluGradient& a) const {
    kernels::swiglu_gradient(view(a.x), view(a.dy), view(a.dx), part(a.copy), queue_);
  }

  void operator()(const plan::Rotate& a) const {
    kernels::rotate(arguments_of(a, context_), view(a.x), view(a.y), queue_);
  }

  void operator()(const plan::RotateGradient& a) const {
    kernels::rotate_gradient(arguments_of(a.forward, context_), arguments_of(a, context_), queue_);
  }

  void operator()(const plan::LayerNorm& a) const {
    const kernels::LayerNorm norm{
        view(a.x),       view(a.addend),  view(a.sum),       view(a.y),
        floats(a.scale), floats(a.shift), floats(a.moments), static_cast<float>(a.epsilon),
        part(a.copy)};
    (is_narrow(norm) ? kernels::narrow_layer_norm : kernels::layer_norm)(norm, queue_);
  }

  void operator()(const plan::LayerNormGradient& a) const {
    const kernels::LayerNormGradient norm{view(a.x),         view(a.dy),        view(a.addend),
                                          view(a.dx),        floats(a.moments), floats(a.scale),
                                          doubles(a.dscale), doubles(a.dshift), doubles(a.dx_sums),
                                          part(a.copy)};
    (is_narrow(norm) ? kernels::narrow_layer_norm_gradient : kernels::layer_norm_gradient)(norm,
                                                                                           queue_);
  }

  void operator()(const plan::EmbedTokens& a) const {
    kernels::embed_tokens({ints(a.tokens), a.first, a.table.n}, floats(a.table),
                          floats(a.positions), view(a.y), queue_);
  }

  void operator()(const plan::EmbedPatches& a) const {
    kernels::embed_patches(view(a.patches), floats(a.class_token), floats(a.positions), view(a.y),
                           queue_);
  }

  void operator()(const plan::ScatterTokens& a) const {
    kernels::scatter_tokens({ints(a.tokens), a.first, a.dtable.n}, view(a.dy), floats(a.dtable),
                            queue_);
  }

  void operator()(const plan::BatchSum& a) const {
    kernels::batch_sum(view(a.x), view(a.y), queue_);
  }

  void operator()(const plan::CopyTokens& a) const {
    kernels::copy_tokens(view(a.x), view(a.y), a.first, queue_);
  }

  void operator()(const plan::ScaleTokens& a) const {
    kernels::scale_tokens(view(a.x), floats(a.factors), view(a.y), queue_);
  }

  void operator()(const plan::SummarizeLogits& a) const {
    kernels::summarize_logits(view(a.logits), {ints(a.labels), a.first, a.classes},
                              floats(a.summary), queue_);
  }

  void operator()(const plan::SplitTokenLoss& a) const {
    kernels::split_token_loss(part(a.share), a.first, view(a.summaries), queue_);
  }

  void operator()(const plan::GradientNorm& a) const {
    kernels::gradient_norm(view(a.gradients), floats(a.loss_scale), plan::kValuesPerSquare,
                           floats(a.squares), floats(a.norm), queue_);
  }

  void operator()(const plan::AdamW& a) const {
    kernels::adamw(
        {view(a.gradients), view(a.working), floats(a.loss_scale), floats(a.norm),
         floats(a.learning_rate), ints(a.overflow), ints(a.step), ints(a.skipped),
         floats(a.weights), floats(a.velocity), floats(a.variance), plan::kAdamBeta1,
         plan::kAdamBeta2, plan::kAdamEpsilon, plan::kAdamWeightDecay, plan::kLargestGradientNorm},
        queue_);
  }

 private:
  [[nodiscard]] kernels::View view(const plan::Tensor& t) const { return context_.view(t); }
  [[nodiscard]] float* floats(const plan::Tensor& t) const { return context_.at<float>(t); }
  [[nodiscard]] double* doubles(const plan::Tensor& t) const { return context_.at<double>(t); }
  [[nodiscard]] int* ints(const plan::Tensor& t) const { return context_.at<int>(t); }

  [[nodiscard]] kernels::Norm part(const plan::Norm& n) const { return arguments_of(n, context_); }

  [[nodiscard]] kernels::Fp8Copy part(const plan::Fp8Copy& c) const {
    return arguments_of(c, context_);
  }

  [[nodiscard]] kernels::SoftmaxLoss part(const plan::SoftmaxLoss& a) const {
    return {view(a.logits),  view(a.dlogits), ints(a.labels), floats(a.loss_scale),
            doubles(a.loss), a.classes,       a.samples};
  }

  [[nodiscard]] kernels::GradientSums part(const plan::GradientSums& s) const {
    return arguments_of(s, context_);
  }

  const LaunchContext& context_;
  kernels::Queue queue_;
};

}  // namespace

void enqueue(const plan::Action& action, const LaunchContext& context) {
  std::visit(Launcher(context), action);
}

}  // namespace scalebench::device::cuda
