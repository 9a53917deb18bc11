#pragma once

#include <map>
#include <string>

#include "plan/ir/abilities.hpp"

// What configs/side-by-side.csv says: the same work on one H100, with each generation of our
// kernels and with PyTorch.
namespace scalebench::analysis {

// A CNN's rate on tensor cores with these kernels, over its rate with the card's own. A model that
// was not measured so gets the mean of those that were.
double share_of_generation(plan::Generation generation, const std::string& model);

// What PyTorch gave on these models or, if it ran none of them, on others of their kind. Each
// name comes with whether it is a language model's.
std::string pytorch_notice(const std::map<std::string, bool>& models);

}  // namespace scalebench::analysis
