#include "plan/fuse/fusions.hpp"

namespace scalebench::plan {
namespace {

// At the start, a logit is at most the width times the table's deviation. That keeps the losses of
// these widths within what a ClassifierLoss holds. In wider models the pass that it saves is short.
constexpr int kWidestClassifier = 2048;

// The parts of the tokens share one tensor of logits, so a part's GEMMs are found by their places.
void fuse_classifier(Rewriter& rewriter, Match<SoftmaxLoss> loss) {
  Draft& draft = rewriter.draft;
  const auto forward = rewriter.neighbour_of<Gemm>(loss.node, -1);
  const auto dgrad = rewriter.neighbour_of<Gemm>(loss.node, 1);
  const auto wgrad = rewriter.neighbour_of<Gemm>(loss.node, 2);
  if (!forward || !dgrad || !wgrad || loss->dlogits != loss->logits) return;
  const Tensor x = forward->a;
  if (x.type == DataType::f16 || x.c > kWidestClassifier) return;
  const ClassifierLoss both{x,
                            forward->b,
                            loss->labels,
                            loss->loss_scale,
                            loss->dlogits,
                            draft.tensor(draft.master, x.n, {1}),
                            loss->loss,
                            loss->classes,
                            loss->samples};
  if (!draft.can_run(both) || !draft.fuses("classifier loss", x, both.y)) return;
  rewriter.merge(forward.node, loss.node, both);

  Gemm of_scaled_x = *wgrad;
  of_scaled_x.b = draft.like(x);
  rewriter.insert_before(wgrad.node, wgrad.node, ScaleTokens{dgrad->y, both.factors, dgrad->y});
  rewriter.insert_before(wgrad.node, wgrad.node, ScaleTokens{x, both.factors, of_scaled_x.b});
  rewriter.replace(wgrad.node, of_scaled_x);
}

}  // namespace

void fuse_classifiers(Rewriter& rewriter) {
  rewriter.for_each<SoftmaxLoss>([&](auto loss) { fuse_classifier(rewriter, loss); });
}

}  // namespace scalebench::plan
