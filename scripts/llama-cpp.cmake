# Two adjustments to llama-cpp-python's build. CMake reads this as CMAKE_PROJECT_INCLUDE.

# It forces llama.cpp's `common` library on in CMake's cache, yet never loads it.
# A plain variable hides the cache entry, which halves the build.
set(LLAMA_BUILD_COMMON OFF)

# On x86, a batch of two or more tokens reads four short rows of Q8_0, Q5_0, Q4_0 or IQ4_NL weights
# abreast, which the processor's own prefetcher does not follow. Asking for the next four rows
# halves the time of a guided token and changes no result; see docs/performance.md.
set(kernels "${CMAKE_SOURCE_DIR}/vendor/llama.cpp/ggml/src/ggml-cpu/llamafile/sgemm.cpp")
set(first_read "uint64_t a_delta = ")
set(prefetch [[
    for (size_t byte = 0; jj == n0 && byte < 4 * sizeof(TA); byte += 64)
        _mm_prefetch((const char *)(A + lda * (ii + 4) + 4 * l) + byte, _MM_HINT_T0);
]])
file(READ "${kernels}" source)
string(FIND "${source}" "${prefetch}" patched_at)
string(FIND "${source}" "${first_read}" first_read_at)
if(first_read_at EQUAL -1)
    message(FATAL_ERROR "llama.cpp's gemm4xN has changed; revise ${CMAKE_CURRENT_LIST_FILE}.")
elseif(patched_at EQUAL -1)
    string(REPLACE "${first_read}" "${prefetch}${first_read}" source "${source}")
    file(WRITE "${kernels}" "${source}")
endif()
