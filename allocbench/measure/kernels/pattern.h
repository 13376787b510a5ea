// The test pattern, for kernels and host code alike.
#pragma once

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__ inline
#else
#define ANYWHERE static inline
#endif

typedef unsigned long long u64;

// Word `index` of an endless sequence in which no byte is zero.
ANYWHERE u64 pattern(u64 index) {
  u64 mixed = index * 0x9E3779B97F4A7C15ULL;
  return (mixed ^ (mixed >> 29)) | 0x0101010101010101ULL;
}

// Memory that holds, or should hold, the sequence from word `first` on. It is 8-byte aligned.
struct Span {
  u64* words;
  u64 nbytes;
  u64 first;
};

// `step` workers share a span, and this is worker `start`. Worker 0 takes the odd bytes at the end.
ANYWHERE void fill_span(Span span, u64 start, u64 step) {
  u64 count = span.nbytes / 8;
  for (u64 i = start; i < count; i += step) span.words[i] = pattern(span.first + i);
  unsigned char* tail = (unsigned char*)(span.words + count);
  for (u64 i = 0; start == 0 && i < span.nbytes % 8; i++)
    tail[i] = (unsigned char)(pattern(span.first + count) >> (8 * i));
}

// The number of wrong words, and of wrong odd bytes, in this worker's share.
ANYWHERE u64 check_span(Span span, u64 start, u64 step) {
  u64 count = span.nbytes / 8, wrong = 0;
  for (u64 i = start; i < count; i += step) wrong += span.words[i] != pattern(span.first + i);
  const unsigned char* tail = (const unsigned char*)(span.words + count);
  for (u64 i = 0; start == 0 && i < span.nbytes % 8; i++)
    wrong += tail[i] != (unsigned char)(pattern(span.first + count) >> (8 * i));
  return wrong;
}
