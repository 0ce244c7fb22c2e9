// As much of CUDA C as the printer uses, for the host's C++ compiler.
#define __global__ static
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads, groups)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Index { unsigned x; };
extern "C" Index blockIdx, threadIdx;
extern "C" void __syncthreads();
extern "C" long long exchange(long long bits, unsigned distance);

#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
extern "C" double fmod(double, double), fma(double, double, double);
extern "C" float fmodf(float, float), fmaf(float, float, float);

// They are as strictly aligned as on the GPU, so the sanitiser stops a vector access that would fault there.
#define VECTORS(name, T) \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  static inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
VECTORS(float, float) VECTORS(double, double)

#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#ifdef __aarch64__
typedef __fp16 Half;
#else
typedef _Float16 Half;
#endif

static inline int atomicCAS(int *place, int expected, int value) {
  return __sync_val_compare_and_swap(place, expected, value);
}

template <class T> static T __shfl_xor_sync(unsigned, T value, unsigned distance) {
  long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = exchange(bits, distance);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
