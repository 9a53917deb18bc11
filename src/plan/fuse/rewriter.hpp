#pragma once

#include <cstddef>
#include <deque>
#include <string_view>
#include <variant>
#include <vector>

#include "plan/lower/draft.hpp"

namespace scalebench::plan {

// A Draft's operations while fusions rewrite them, with the writers and readers of every tensor.
// Each element of an activation or a gradient is written once a step, so an operation may move to
// any place between the writers of its inputs and the readers of its outputs.
class Rewriter {
 public:
  struct Node {
    Operation operation;
    bool erased = false;
    std::vector<Node*> before;  // inserted ahead of it, in order
    std::size_t place = 0;      // among the Draft's own operations
    std::vector<Node*> after;   // moved behind it, in order
  };

  // An operation whose action is an A, or none. The action is valid until the node is replaced.
  template <class A>
  struct Match {
    Node* node = nullptr;
    const A* action = nullptr;

    explicit operator bool() const { return action != nullptr; }
    const A* operator->() const { return action; }
    const A& operator*() const { return *action; }
  };

  // Takes the Draft's operations, until `finish` gives them back.
  explicit Rewriter(Draft& target);
  void finish();

  // Calls rewrite(match) for each A, in the order of the step.
  template <class A>
  void for_each(auto rewrite) {
    for (Node* node : in_order()) {
      if (const Match<A> match = as<A>(node); match && !node->erased) rewrite(match);
    }
  }

  // The operation that writes exactly this tensor, if it is an A.
  template <class A>
  [[nodiscard]] Match<A> writer_of(const Tensor& tensor) const {
    return as<A>(writer(tensor));
  }

  // The operation that was lowered so many places after this one, if it is an A.
  template <class A>
  [[nodiscard]] Match<A> neighbour_of(const Node* node, int distance) {
    const std::size_t place = node->place + distance;
    return as<A>(place < original_count_ && !nodes_[place].erased ? &nodes_[place] : nullptr);
  }

  // The operation that writes exactly this tensor, or null.
  [[nodiscard]] Node* writer(const Tensor& tensor) const;

  // The operations that read exactly this tensor, each once.
  [[nodiscard]] std::vector<Node*> readers(const Tensor& tensor) const;

  // How many operands read any of this tensor.
  [[nodiscard]] int reads_of(const Tensor& tensor) const;

  // An A that reads this tensor and satisfies `wanted`.
  template <class A>
  [[nodiscard]] Match<A> reader_of(const Tensor& tensor, auto wanted) const {
    for (const Use& use : uses_of(tensor)) {
      if (!use.reads || use.tensor != tensor) continue;
      if (const Match<A> match = as<A>(use.node); match && wanted(*match)) return match;
    }
    return {};
  }
  template <class A>
  [[nodiscard]] Match<A> reader_of(const Tensor& tensor) const {
    return reader_of<A>(tensor, [](const A& /*action*/) { return true; });
  }
  template <class A>
  [[nodiscard]] Match<A> sole_reader_of(const Tensor& tensor) const {
    return reads_of(tensor) == 1 ? reader_of<A>(tensor) : Match<A>{};
  }

  void replace(Node* node, Action action);
  void erase(Node* node);

  // `kept` does the work of both with `action`. It takes over the other's FLOPs, and then also its
  // layer's name.
  void merge(Node* kept, Node* dropped, Action action);

  // A fusion site, with the tensors whose shapes name it, and the kind of action that it makes.
  struct Site {
    std::string_view fusion, kind;
    Tensor x, y;
  };

  // Makes one Fused action of these operations, if the device can run it and the tuner has accepted
  // the site. It takes the place and the stream of `kept`, which is one of them.
  bool join(const Site& site, const std::vector<Node*>& nodes, Node* kept,
            std::vector<Tensor> unstored = {});

  // The new operation has the layer, phase and stream of `like`.
  Node* insert_before(Node* place, const Node* like, Action action, double flops = 0);

  // The node itself is erased.
  void move_after(Node* place, Node* node);

  Draft& draft;

 private:
  struct Use {
    Node* node;
    Tensor tensor;
    bool reads;
  };

  template <class A>
  static Match<A> as(Node* node) {
    return {node, node != nullptr ? std::get_if<A>(&node->operation.action) : nullptr};
  }

  [[nodiscard]] std::vector<Node*> in_order();
  [[nodiscard]] const std::vector<Use>& uses_of(const Tensor& tensor) const;
  void note_uses(Node* node);
  void forget_uses(const Node* node);

  std::deque<Node> nodes_;  // the Draft's own first
  std::size_t original_count_;
  std::vector<std::vector<Use>> uses_;  // by buffer; not kept for parameters and accumulators
};

template <class A>
using Match = Rewriter::Match<A>;

}  // namespace scalebench::plan
