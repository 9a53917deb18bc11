#include <cstdint>

#include "kernels/common/launch.cuh"
#include "kernels/transformer/transformer.hpp"

// Makes a ViT's patches the rows of a matrix, which it overwrites. A thread copies one word.
namespace scalebench::kernels {
namespace {

// A run is one line of one patch.
template <class Word>
__global__ void gather_patches_kernel(const Word* images, Word* patches, unsigned words, int run,
                                      int side, int across) {
  griddep_wait();
  const unsigned word = blockIdx.x * kThreads + threadIdx.x;
  if (word >= words) return;
  const unsigned patch = word / run / side;
  const unsigned line = patch / across * side + word / run % side;
  patches[word] = images[(line * across + patch % across) * run + word % run];
}

}  // namespace

void gather_patches(const View& images, int side, void* patches, const Queue& queue) {
  const auto copy_in = [&](auto word, int values_per_word) {
    using Word = decltype(word);
    const int words = images.elements() / values_per_word;
    launch(gather_patches_kernel<Word>, {divide_up(words, kThreads)}, queue,
           images.as<const Word>(), static_cast<Word*>(patches), static_cast<unsigned>(words),
           side * images.c / values_per_word, side, images.w / side);
  };
  with_storage_type(images.type, [&](auto value) {
    constexpr int kPerPack = sizeof(uint4) / sizeof value;
    side* images.c % kPerPack == 0 ? copy_in(uint4{}, kPerPack) : copy_in(value, 1);
  });
}

}  // namespace scalebench::kernels
