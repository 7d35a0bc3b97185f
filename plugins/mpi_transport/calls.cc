#include "calls.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace geartrain::mpi {
namespace {

// Libraries multiply a count by the size of its type, or of the group, in an int.
constexpr size_t kMostBytes = size_t{1} << 30;

MPI_Datatype TypeOf(gt_collective kind, gt_dtype dtype) {
  if (kind != GT_ALL_GATHER && dtype != GT_I64) return dtype == GT_F32 ? MPI_FLOAT : MPI_DOUBLE;
  const size_t size = gt_dtype_size(dtype);
  return size == 8 ? MPI_INT64_T : size == 4 ? MPI_INT32_T : size == 2 ? MPI_INT16_T : MPI_INT8_T;
}

// Calls `start(offset, elements, handle)` for each part.
template <typename Start>
int InParts(size_t bytes, size_t element_bytes, std::vector<MPI_Request>& handles, Start start) {
  int code = MPI_SUCCESS;
  for (size_t offset = 0; offset < bytes && code == MPI_SUCCESS; offset += kMostBytes) {
    code = start(offset, static_cast<int>(std::min(kMostBytes, bytes - offset) / element_bytes),
                 &handles.emplace_back(MPI_REQUEST_NULL));
  }
  return code;
}

}  // namespace

int StartCollective(const Library& mpi, const Channel& channel, const Collective& collective,
                    std::vector<MPI_Request>& handles) {
  MPI_Datatype type = TypeOf(collective.kind, collective.dtype);
  MPI_Op op = collective.kind == GT_ALL_MAX ? MPI_MAX : MPI_SUM;
  MPI_Comm group = channel.communicator;
  const auto* operand = static_cast<const std::byte*>(collective.operand);
  auto* result = static_cast<std::byte*>(collective.result);
  const size_t element_bytes = gt_dtype_size(collective.dtype);
  const size_t bytes = collective.count * element_bytes;
  const auto in_parts = [&](auto start) { return InParts(bytes, element_bytes, handles, start); };
  if (collective.kind == GT_ALL_SUM || collective.kind == GT_ALL_MAX) {
    return in_parts([&](size_t offset, int count, MPI_Request* handle) {
      return mpi.Iallreduce(operand + offset, result + offset, count, type, op, group, handle);
    });
  }

  const bool gathers = collective.kind == GT_ALL_GATHER;
  const size_t members = channel.members.size() + 1;
  // Open MPI would reduce all of it onto one rank, and take twice the operand's memory on each.
  if (bytes * members <= kMostBytes && (gathers || !kBuiltForOpenMpi)) {
    return in_parts([&](size_t /*offset*/, int count, MPI_Request* handle) {
      return gathers ? mpi.Iallgather(operand, count, type, result, count, type, group, handle)
                     : mpi.Ireduce_scatter_block(operand, result, count, type, op, group, handle);
    });
  }
  if (gathers) std::memmove(result + channel.own * bytes, operand, bytes);
  int code = MPI_SUCCESS;
  for (int root = 0; root < static_cast<int>(members) && code == MPI_SUCCESS; ++root) {
    code = in_parts([&](size_t offset, int count, MPI_Request* handle) {
      if (gathers)
        return mpi.Ibcast(result + root * bytes + offset, count, type, root, group, handle);
      return mpi.Ireduce(operand + root * bytes + offset,
                         root == channel.own ? result + offset : nullptr, count, type, op, root,
                         group, handle);
    });
  }
  return code;
}

int StartMessage(const Library& mpi, const Channel& channel, const gt_message& message,
                 std::vector<MPI_Request>& handles) {
  return InParts(message.bytes, 1, handles, [&](size_t offset, int count, MPI_Request* handle) {
    std::byte* data = static_cast<std::byte*>(message.data) + offset;
    return message.incoming != 0 ? mpi.Irecv(data, count, MPI_BYTE, message.member, message.tag,
                                             channel.communicator, handle)
                                 : mpi.Isend(data, count, MPI_BYTE, message.member, message.tag,
                                             channel.communicator, handle);
  });
}

}  // namespace geartrain::mpi
