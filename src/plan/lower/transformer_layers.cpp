#include <string>
#include <utility>
#include <vector>

#include "kernels/common/random.hpp"
#include "plan/lower/layers.hpp"

namespace scalebench::plan {
namespace {

// The classifier's GEMMs are fastest when the vocabulary fills whole tiles.
constexpr int kVocabularyMultiple = 64;

// A parameter with the layer's channels in each row. Its views include the `stored_rows`, of which
// those past `rows` stay zero.
ParameterViews table_parameter(Layer layer, const std::string& name, std::vector<int> dimensions,
                               int rows, int stored_rows) {
  Draft& draft = layer.draft();
  const int channels = layer.spec().shape.channels;
  const ParameterViews views =
      draft.parameter(name, std::move(dimensions), stored_rows, {channels}, channels);
  Parameter& parameter = draft.plan.parameters.back();
  parameter.weights.n = parameter.gradient.n = rows;
  const std::uint64_t seed =
      kernels::random_bits(draft.seed(layer.id, false), draft.plan.parameters.size());
  draft.plan.setup.emplace_back(
      Randomize{parameter.weights, channels, model::kTransformerDeviation, seed});
  return views;
}

}  // namespace

Forward lower(const model::Embedding& embedding, Layer layer) {
  Draft& draft = layer.draft();
  const std::string& name = layer.spec().name;
  const model::Shape shape = layer.spec().shape;
  const int vocabulary = layer.network.graph.vocabulary;
  const ParameterViews table =
      table_parameter(layer, name + ".wte.weight", {vocabulary, shape.channels}, vocabulary,
                      round_up(vocabulary, kVocabularyMultiple));
  draft.plan.parameters.back().of_linear_layer = true;
  const ParameterViews positions =
      table_parameter(layer, name + ".wpe.weight", {embedding.positions, shape.channels},
                      embedding.positions, embedding.positions);
  const Tensor dtable = draft.like(table.master);
  draft.token_table = {table.working, dtable};

  return [=, &draft]() -> Backward {
    draft.emit(EmbedTokens{layer.input(), table.master, positions.master.rows(0, shape.pixels()),
                           layer.output()});
    return [=, &draft] {
      const Tensor dy = layer.network.dense_gradient(layer.id);
      // The positions past the sequence's end keep a gradient of zero.
      draft.emit(BatchSum{dy, positions.gradient.rows(0, shape.pixels())});
      draft.emit(ScatterTokens{layer.input(), dy, dtable});
      draft.emit(Convert{dtable, table.gradient});
    };
  };
}

Forward lower(const model::ClassToken& /*class_token*/, Layer layer) {
  const model::Shape shape = layer.spec().shape;
  const int tokens = shape.pixels();
  const ParameterViews token = table_parameter(layer, "class_token", {1, 1, shape.channels}, 1, 1);
  const ParameterViews positions = table_parameter(layer, layer.spec().name + ".pos_embedding",
                                                   {1, tokens, shape.channels}, tokens, tokens);
  return [=]() -> Backward {
    layer.draft().emit(EmbedPatches{layer.input(), token.master, positions.master, layer.output()});
    const Backward of_patches = backward_by(
        layer, [](const Tensor& dy, const Tensor& dx) { return CopyTokens{dy, dx, 1}; });
    return [=] {
      const Tensor dy = layer.network.dense_gradient(layer.id);
      layer.draft().emit_on(kWgradStream, BatchSum{dy, positions.gradient});
      layer.draft().emit_on(kWgradStream, BatchSum{dy, token.gradient});
      of_patches();
    };
  };
}

Forward lower(const model::FirstToken& /*first_token*/, Layer layer) {
  return [layer] {
    layer.draft().emit(CopyTokens{layer.input(), layer.output()});
    return backward_by(layer,
                       [](const Tensor& dy, const Tensor& dx) { return CopyTokens{dy, dx}; });
  };
}

Forward lower(const model::LayerNorm& norm, Layer layer) {
  Draft& draft = layer.draft();
  const model::Shape shape = layer.spec().shape;
  const ParameterViews scale =
      draft.vector_parameter(layer.spec().name + ".weight", shape.channels);
  const ParameterViews shift = draft.vector_parameter(layer.spec().name + ".bias", shape.channels);
  draft.plan.setup.emplace_back(Fill{scale.master, 1});

  return [=, &draft]() -> Backward {
    const Tensor x = layer.input();
    const Tensor moments = draft.tensor(draft.master, x.n, {2, x.h, x.w});
    draft.emit(LayerNorm{x, scale.master, shift.master, layer.output(), moments, norm.epsilon});
    return [=, &draft] {
      const Tensor dy = layer.network.dense_gradient(layer.id);
      const Tensor dx = draft.like(x);
      const Tensor dscale = draft.accumulator(DataType::f64, x.c);
      const Tensor dshift = draft.accumulator(DataType::f64, x.c);
      draft.emit(LayerNormGradient{x, moments, scale.master, dy, dx, dscale, dshift});
      store_sums(draft, dscale, scale.gradient);
      store_sums(draft, dshift, shift.gradient);
      layer.pass_back(dx);
    };
  };
}

Forward lower(const model::Gelu& /*gelu*/, Layer layer) {
  return [layer] {
    const Tensor x = layer.input();
    layer.draft().emit(Gelu{x, layer.output()});
    return backward_by(layer,
                       [=](const Tensor& dy, const Tensor& dx) { return GeluGradient{x, dy, dx}; });
  };
}

Forward lower(const model::Attention& attention, Layer layer) {
  return [=] {
    Draft& draft = layer.draft();
    const Tensor y = layer.output();
    const Attention forward{attention.heads, attention.causal, layer.input(), y,
                            draft.tensor(draft.master, y.n, {1, attention.heads, y.h * y.w})};
    const double flops =
        2.0 * y.n * static_cast<double>(multiply_adds(attention, layer.spec().shape));
    draft.emit(forward, flops);
    // That the backward pass finds the scores again is not the model's own work.
    return backward_by(
        layer,
        [=](const Tensor& dy, const Tensor& dx) { return AttentionGradient{forward, dy, dx}; },
        2 * flops);
  };
}

}  // namespace scalebench::plan
