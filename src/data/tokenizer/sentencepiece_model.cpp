#include "sentencepiece_model.hpp"

#include "anygrid/core/error.hpp"

namespace anygrid {
namespace {

[[noreturn]] void refuse_protobuf() {
  throw InputError("it is not a SentencePiece model");
}

std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(bytes[0]);
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  refuse_protobuf();
}

/// Calls `visit(field number, integer, bytes)` for each field of a protocol buffer.
template <typename Visit>
void for_each_field(std::string_view message, const Visit& visit) {
  enum WireType { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message);
    const std::uint64_t type = tag & 7U;
    if (type > sized && type != fixed32) refuse_protobuf();
    const std::uint64_t value = type == varint || type == sized ? take_varint(message) : 0;
    const std::uint64_t size = type == sized     ? value
                               : type == fixed64 ? 8
                               : type == fixed32 ? 4
                                                 : 0;
    if (size > message.size()) refuse_protobuf();
    visit(tag >> 3U, value, message.substr(0, size));
    message.remove_prefix(size);
  }
}

}  // namespace

// The numbers of the fields are those of sentencepiece_model.proto.
SentencePieceModel parse_sentencepiece_model(std::string_view bytes) {
  SentencePieceModel model;
  std::int32_t next_id = 0;
  const auto read_piece = [&](std::uint64_t field, std::uint64_t, std::string_view text) {
    if (next_id > kMaxTokenId) refuse_protobuf();
    if (field == 1) model.pieces.emplace(text, next_id++);
  };
  const auto read_trainer_spec = [&](std::uint64_t field, std::uint64_t id, std::string_view) {
    if (field == 41) model.bos = static_cast<std::int32_t>(id);
    if (field == 42) model.eos = static_cast<std::int32_t>(id);
    if (field == 43) model.pad = static_cast<std::int32_t>(id);
  };
  for_each_field(bytes, [&](std::uint64_t field, std::uint64_t, std::string_view part) {
    if (field == 1) for_each_field(part, read_piece);
    if (field == 2) for_each_field(part, read_trainer_spec);
  });
  if (model.pieces.empty()) refuse_protobuf();
  return model;
}

}  // namespace anygrid
