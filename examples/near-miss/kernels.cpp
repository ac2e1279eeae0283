// An extension that was compiled against the old declaration.
namespace c10::cuda {
void c10_cuda_check_implementation(int, const char *, const char *, int, bool);
}

extern "C" void launch() { c10::cuda::c10_cuda_check_implementation(0, __FILE__, __func__, __LINE__, true); }
