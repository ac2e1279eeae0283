// A library whose fourth parameter changes type between releases, as torch's did in 2.10.
namespace c10::cuda {
void c10_cuda_check_implementation(int, const char *, const char *, LINE_TYPE, bool) {}
}
