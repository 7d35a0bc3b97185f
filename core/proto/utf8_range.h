// Stands in for the header of this name until @libs//:protobuf exports it.
#include <stddef.h>
extern "C" int utf8_range_IsValid(const char* data, size_t len);
extern "C" size_t utf8_range_ValidPrefix(const char* data, size_t len);
