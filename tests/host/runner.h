// Runs one launch of a kernel on the host, one fiber per CUDA thread. It follows the kernel's source.
//
// usage: runner KERNEL BLOCKS THREADS ARGUMENT_FILE...
// Each argument gets an allocation of exactly its size, for ASan to guard, and is written back.
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <utility>
#include <vector>

namespace runner {

constexpr size_t STACK_BYTES = 1 << 16;
struct Fiber { ucontext_t context; bool done; };

std::vector<Fiber> fibers;
std::vector<char*> arguments;
ucontext_t scheduler;
void (*call_kernel)();

// A file holds what a pointer points to, or the value of any other parameter.
template <class Parameter>
Parameter argument(char* content) {
  if constexpr (std::is_pointer_v<Parameter>) {
    return reinterpret_cast<Parameter>(content);
  } else {
    static_assert(std::is_same_v<Parameter, long long>);
    return *reinterpret_cast<Parameter*>(content);
  }
}

template <class... Parameters>
void call(void (*kernel)(Parameters...)) {
  if (sizeof...(Parameters) != arguments.size()) std::fputs("wrong argument count\n", stderr), std::exit(1);
  [&]<size_t... I>(std::index_sequence<I...>) {
    kernel(argument<Parameters>(arguments[I])...);
  }(std::index_sequence_for<Parameters...>{});
}

void run_block(char* stacks) {
  std::memset(&shared, 0xFF, sizeof shared);  // NaNs, to expose a read of unwritten shared memory
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    Fiber& fiber = fibers[thread];
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = &stacks[thread * STACK_BYTES];
    fiber.context.uc_stack.ss_size = STACK_BYTES;
    fiber.context.uc_link = &scheduler;
    fiber.done = false;
    makecontext(&fiber.context, [] { call_kernel(); fibers[threadIdx.x].done = true; }, 0);
    // ASan wipes its marks from any stack that a switch names, which is slow and hides overruns.
    fiber.context.uc_stack = {};
  }
  // A round takes every thread to the next barrier. Odd blocks go backwards, so that a missing
  // barrier gives a wrong answer whichever thread was meant to go first.
  for (unsigned finished = 0; finished < blockDim.x;) {
    if (finished) std::fputs("some threads never reached a barrier\n", stderr), std::exit(1);
    for (unsigned turn = 0; turn < blockDim.x; ++turn) {
      threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - turn : turn;
      swapcontext(&scheduler, &fibers[threadIdx.x].context);
      finished += fibers[threadIdx.x].done;
    }
  }
}

void transfer(char* data, const char* path, const char* mode) {
  const size_t size = std::filesystem::file_size(path);
  std::FILE* file = std::fopen(path, mode);
  const size_t moved = mode[1] == '+' ? std::fwrite(data, 1, size, file) : std::fread(data, 1, size, file);
  if (moved != size || std::fclose(file)) std::perror(path), std::exit(1);
}

}  // namespace runner

void __syncthreads() { swapcontext(&runner::fibers[threadIdx.x].context, &runner::scheduler); }

int main(int count, char** words) {
  using namespace runner;
#define SELECT(kernel) if (!std::strcmp(words[1], #kernel)) call_kernel = [] { call(kernel); };
  FOR_EACH_KERNEL(SELECT)
  gridDim.x = std::atoi(words[2]);
  blockDim.x = std::atoi(words[3]);
  for (int i = 4; i < count; ++i) {
    arguments.push_back(static_cast<char*>(std::malloc(std::filesystem::file_size(words[i]))));
    transfer(arguments.back(), words[i], "r");
  }
  fibers.resize(blockDim.x);
  char* stacks = static_cast<char*>(std::malloc(blockDim.x * STACK_BYTES));  // most stays untouched
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(stacks);
  for (int i = 4; i < count; ++i) transfer(arguments[i - 4], words[i], "r+");
}
