// Computes seeded random operations with and without a library of kernels, and compares.
// Usage: compare LIBRARY KIND COUNT, where KIND is a type of weights or a name in `main`.
#include "attention_cases.h"
#include "product_cases.h"
#include "row_cases.h"

#include <dlfcn.h>

namespace {

ggml_type type_named(const std::string &name) {
    int type = 0;
    while (!ggml_type_name(ggml_type(type)) || name != ggml_type_name(ggml_type(type))) {
        type++;
    }
    return ggml_type(type);
}

} // namespace

int main(int, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    if (!library || !reinterpret_cast<bool (*)()>(dlsym(library, "tiller_join_ggml"))()) {
        return 1;
    }
    enable_kernels = reinterpret_cast<void (*)(bool)>(dlsym(library, "tiller_enable_kernels"));
    ggml_cpu_init();
    const std::string kind = arguments[2];
    for (int seed = 0; seed < std::stoi(arguments[3]); seed++) {
        Case test(seed);
        kind == "attention" ? attention(test, false)
        : kind == "prefill" ? attention(test, true)
        : kind == "scaling" ? scaling(test)
        : kind == "copying" ? copying(test)
                            : product(test, type_named(kind));
    }
}
