#include <algorithm>
#include <bit>

#include "error/error.hpp"
#include "plan/lower/parts.hpp"
#include "plan/lower/tensor_split.hpp"

namespace scalebench::plan {
namespace {

// Parts of at least so many tokens start on the 128-byte lines that the libraries ask for.
constexpr int kFewestTokensAtOnce = 32;
constexpr int kMostParts = 1024;        // a Plan holds the operations of each
constexpr int kClassifierPurpose = -3;  // of its seed

bool has_dynamic_scale(const Draft& draft) {
  return draft.trains() && scales_loss(draft.workload().precision);
}

void classify(Draft& draft, const Tensor& hidden, const Tensor& dhidden, int vocabulary,
              const StepOutcome& outcome) {
  const StepState& state = draft.plan.state;
  const Share::Run classes = share_of_vocabulary(draft, vocabulary);
  ParameterViews own;
  if (!draft.token_table.working) {
    own = vocabulary_parameter(draft, kClassifierPurpose, "lm_head.weight", vocabulary, hidden.c);
    draft.plan.parameters.back().of_linear_layer = true;
  }
  const Tensor table = own.working ? own.working : draft.token_table.working;
  const auto tokens = static_cast<int>(hidden.pixels());
  const auto fitting = static_cast<unsigned>(draft.workload().most_logits / table.n);
  const int at_once = std::max(static_cast<int>(std::bit_floor(fitting)), kFewestTokensAtOnce);
  if (tokens / at_once > kMostParts) {
    throw Unsupported("the classifier would have too many logits; use a smaller batch");
  }
  Tensor dtable = draft.token_table.gradient_sum;
  if (own.working) dtable = tokens > at_once ? draft.like(own.master) : own.gradient;
  const Tensor all_logits = draft.tensor(draft.storage, std::min(at_once, tokens), {table.n});
  for (int first = 0, count = 0; first < tokens; first += count) {
    count = std::min(at_once, tokens - first);
    const Tensor x = hidden.rows(first, count);
    const Tensor logits = all_logits.rows(0, count);
    const double flops = 2.0 * count * classes.count * hidden.c;
    draft.phase = Phase::forward;
    draft.emit(Gemm{Gemm::Form::forward, x, table, logits}, flops);
    add_token_loss(draft,
                   {logits, state.labels.rows(first, count), state.loss_scale, logits, outcome.loss,
                    classes.count, tokens},
                   classes.first);
    draft.phase = Phase::backward;
    draft.emit(Gemm{Gemm::Form::dgrad, logits, table, dhidden.rows(first, count)}, flops);
    draft.emit(Gemm{Gemm::Form::wgrad, logits, x, dtable, {}, first > 0 ? dtable : Tensor{}},
               flops);
  }
  if (own.working && dtable != own.gradient) draft.emit(Convert{dtable, own.gradient});
}

}  // namespace

StepOutcome declare_outcome(Draft& draft, double loss_scale) {
  StepState& state = draft.plan.state;
  state.step = draft.persistent("step", DataType::i32, 1, {1});
  state.skipped = draft.persistent("skipped", DataType::i32, 1, {1});
  state.loss_scale = draft.persistent("loss scale", draft.master, 1, {1});
  state.loss_log = draft.persistent("loss log", draft.master, 1, {kLossLogLength});
  draft.plan.setup.emplace_back(Fill{state.loss_scale, has_dynamic_scale(draft) ? loss_scale : 1});
  const Tensor loss = draft.workload().accumulate > 1
                          ? draft.persistent("loss", DataType::f64, 1, {1})
                          : draft.accumulator(DataType::f64, 1);
  return {loss, draft.accumulator(DataType::i32, 1)};
}

Tensor add_cross_entropy(Draft& draft, const Tensor& logits, const StepOutcome& outcome) {
  StepState& state = draft.plan.state;
  draft.plan.buffers[logits.buffer].persistent = true;
  state.logits = logits;
  const Tensor dlogits = draft.like(logits);
  draft.emit(SoftmaxLoss{logits, state.labels, state.loss_scale, dlogits, outcome.loss, logits.c,
                         logits.n});
  divide_among_ranks(draft, dlogits);
  return dlogits;
}

Tensor add_token_classifier(Draft& draft, const Tensor& hidden, int vocabulary,
                            const StepOutcome& outcome) {
  const Tensor& labels = draft.plan.state.labels;
  const model::Shape sequence{hidden.c, labels.h, labels.w};
  draft.layer = "lm_head";
  const Tensor all = gather_tokens(draft, hidden, sequence);
  const Tensor dhidden = draft.like(hidden);
  sum_tokens(draft, dhidden, sequence,
             [&](const Tensor& dall) { classify(draft, all, dall, vocabulary, outcome); });
  return dhidden;
}

void add_step_end(Draft& draft, const StepOutcome& outcome) {
  const StepState& state = draft.plan.state;
  draft.phase = Phase::update;
  draft.stream = 0;
  draft.layer = "update";
  if (draft.scale_slots) draft.emit(UpdateScales{draft.scale_slots});
  draft.emit(FinishStep{outcome.loss, outcome.overflow, state.step, state.skipped,
                        draft.persistent("clean steps", DataType::i32, 1, {1}), state.loss_scale,
                        state.loss_log, has_dynamic_scale(draft), draft.workload().accumulate});
  if (draft.workload().accumulate > 1) draft.emit(Fill{outcome.loss, 0});
}

}  // namespace scalebench::plan
