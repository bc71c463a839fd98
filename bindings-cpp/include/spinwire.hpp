// spinwire: fast tagged messages between processes. This is the only header to include.
//
// A failure is thrown as `spinwire::Error`. A buffer is any contiguous range of a trivially
// copyable type, or a `View` of one, and must outlive its request. Start with
// `spinwire::Endpoint::init`.
#pragma once

#if __cplusplus < 202002L
#error "spinwire.hpp needs C++20; compile with -std=c++20, or use spinwire.h"
#else
#include "spinwire/endpoint.hpp"
#endif
