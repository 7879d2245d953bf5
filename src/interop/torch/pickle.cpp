#include "pickle.hpp"

#include <array>
#include <bit>
#include <map>
#include <span>

#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"

namespace anygrid::interop {
namespace {

// An opcode makes one value at most, so these bound the memory. A tensor takes about 35 opcodes.
constexpr Index kMostOpcodes = 2'000'000;
constexpr Index kMostMarks = 64;
constexpr Index kMostDimensions = 8;
constexpr Index kMostStorageElements = Index{1} << 48;

constexpr std::string_view kOrderedDict = "collections OrderedDict";
constexpr std::string_view kRebuildTensor = "torch._utils _rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils _rebuild_parameter";

// Only the first four hold weights. The others occur in buffers, such as masks and positions.
constexpr std::array<StorageType, 9> kStorageTypes = {{{"torch FloatStorage", "F32", 4},
                                                       {"torch BFloat16Storage", "BF16", 2},
                                                       {"torch HalfStorage", "F16", 2},
                                                       {"torch DoubleStorage", "F64", 8},
                                                       {"torch LongStorage", "I64", 8},
                                                       {"torch IntStorage", "I32", 4},
                                                       {"torch CharStorage", "I8", 1},
                                                       {"torch ByteStorage", "U8", 1},
                                                       {"torch BoolStorage", "BOOL", 1}}};

template <typename Kind>
Kind& expect_kind(PickledValue* value, std::string_view what) {
  if (Kind* content = std::get_if<Kind>(&value->content)) return *content;
  throw InputError("its pickle has something else in place of {}", what);
}

std::span<PickledValue* const> tuple_of(PickledValue* value, std::size_t length) {
  const auto& items = expect_kind<PickledList>(value, "a tuple").items;
  if (items.size() != length) {
    throw InputError("its pickle has {} arguments in place of {}", items.size(), length);
  }
  return items;
}

Index size_from(PickledValue* value) {
  const Index size = expect_kind<Index>(value, "a size");
  if (size < 0 || size > kMostStorageElements) throw InputError("its pickle has the size {}", size);
  return size;
}

std::vector<Index> sizes_from(PickledValue* value) {
  const auto& items = expect_kind<PickledList>(value, "a shape").items;
  if (std::ssize(items) > kMostDimensions) throw InputError("a tensor has too many dimensions");
  std::vector<Index> sizes(items.size());
  std::ranges::transform(items, sizes.begin(), size_from);
  return sizes;
}

/// From ("storage", type, key, device, elements).
PickledStorage storage_from(PickledValue* id) {
  const auto fields = tuple_of(id, 5);
  if (expect_kind<std::string_view>(fields[0], "the word storage") != "storage") {
    throw InputError("its pickle refers to something that is no storage");
  }
  return {expect_kind<const StorageType*>(fields[1], "a storage's type"),
          expect_kind<std::string_view>(fields[2], "a storage's key"), size_from(fields[4])};
}

/// From (storage, offset, shape, strides, requires_grad, hooks).
PickledTensor tensor_from(PickledValue* arguments) {
  const auto fields = tuple_of(arguments, 6);
  PickledTensor tensor{&expect_kind<PickledStorage>(fields[0], "a storage"), size_from(fields[1]),
                       sizes_from(fields[2]), sizes_from(fields[3])};
  if (tensor.shape.size() != tensor.strides.size()) throw InputError("a tensor lacks strides");
  // Doubles cannot overflow here, and are exact up to the size of any storage.
  auto last = static_cast<double>(tensor.offset);
  double elements = 1;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    last += static_cast<double>(tensor.shape[axis] - 1) * static_cast<double>(tensor.strides[axis]);
    elements *= static_cast<double>(std::max<Index>(tensor.shape[axis], 1));
  }
  const bool is_empty = std::ranges::count(tensor.shape, 0) > 0;
  if (elements > kMostStorageElements ||
      (!is_empty && last >= static_cast<double>(tensor.storage->elements))) {
    throw InputError("a tensor reaches beyond its storage");
  }
  return tensor;
}

/// Python's stack machine, less all that could run code.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, std::deque<PickledValue>& values)
      : rest_(bytes), values_(values) {}

  PickledValue* run() {
    for (Index count = 0; count < kMostOpcodes; ++count) {
      const char opcode = take(1).front();
      if (opcode == '.') return pop();
      if (!push_scalar(opcode) && !build_container(opcode)) apply(opcode);
    }
    throw InputError("its pickle has more than {} opcodes", format_count(kMostOpcodes));
  }

 private:
  bool push_scalar(char opcode) {
    switch (opcode) {
      case 'N':
        push(std::monostate{});
        break;
      case '\x88':
        push(true);
        break;
      case '\x89':
        push(false);
        break;
      case 'K':
        push(take_unsigned(1));
        break;
      case 'M':
        push(take_unsigned(2));
        break;
      case 'J':
        push(take_signed(4));
        break;
      case '\x8a':
        push(take_signed(take_unsigned(1)));
        break;
      case 'G':
        push(std::bit_cast<double>(__builtin_bswap64(take_unsigned(8))));
        break;
      case 'X':
        push(take(take_unsigned(4)));
        break;
      default:
        return false;
    }
    return true;
  }

  bool build_container(char opcode) {
    switch (opcode) {
      case '}':
        push(PickledDict{});
        break;
      case ']':
      case ')':
        push(PickledList{});
        break;
      case '\x85':
        push(PickledList{pop_many(1)});
        break;
      case '\x86':
        push(PickledList{pop_many(2)});
        break;
      case '\x87':
        push(PickledList{pop_many(3)});
        break;
      case 't':
        push(PickledList{pop_to_mark()});
        break;
      case 'a':
        append(pop_many(1));
        break;
      case 'e':
        append(pop_to_mark());
        break;
      case 's':
        set_items(pop_many(2));
        break;
      case 'u':
        set_items(pop_to_mark());
        break;
      default:
        return false;
    }
    return true;
  }

  void apply(char opcode) {
    switch (opcode) {
      case '\x80':
        check_protocol(take_unsigned(1));
        break;
      case '(':
        mark();
        break;
      case 'q':
        memo_[take_unsigned(1)] = top();
        break;
      case 'r':
        memo_[take_unsigned(4)] = top();
        break;
      case 'h':
        recall(take_unsigned(1));
        break;
      case 'j':
        recall(take_unsigned(4));
        break;
      case 'c':
        push_global();
        break;
      case 'R':
        call(pop_many(2));
        break;
      case 'Q':
        push(storage_from(pop()));
        break;
      case 'b':  // Sets a state dict's _metadata, which says nothing about the weights.
        pop();
        expect_kind<PickledDict>(top(), "a dictionary");
        break;
      default:
        throw InputError("its pickle has the opcode {:#04x}, which no plain tensor needs",
                         static_cast<unsigned char>(opcode));
    }
  }

  static void check_protocol(Index version) {
    if (version != 2) throw InputError("its pickle has protocol {}, not torch.save's 2", version);
  }

  void push_global() {
    const std::string_view module = take_line();
    const std::string name = fmt::format("{} {}", module, take_line());
    for (const std::string_view function : {kOrderedDict, kRebuildTensor, kRebuildParameter}) {
      if (name == function) return push(PickledFunction{function});
    }
    for (const StorageType& type : kStorageTypes) {
      if (name == type.name) return push(&type);
    }
    throw InputError("its pickle names {}, which is no part of a plain tensor",
                     json_quote(name.substr(0, 80)));
  }

  void call(const std::vector<PickledValue*>& operands) {
    const std::string_view name = expect_kind<PickledFunction>(operands[0], "a function").name;
    if (name == kRebuildTensor) return push(tensor_from(operands[1]));
    if (name == kRebuildParameter) return stack_.push_back(tuple_of(operands[1], 3).front());
    tuple_of(operands[1], 0);
    push(PickledDict{});
  }

  void append(const std::vector<PickledValue*>& more) {
    auto& items = expect_kind<PickledList>(top(), "a list").items;
    items.insert(items.end(), more.begin(), more.end());
  }

  void set_items(const std::vector<PickledValue*>& more) {
    if (more.size() % 2 != 0) throw InputError("its pickle has a key without a value");
    auto& items = expect_kind<PickledDict>(top(), "a dictionary").items;
    for (std::size_t i = 0; i < more.size(); i += 2) items.emplace_back(more[i], more[i + 1]);
  }

  void recall(Index slot) {
    if (!memo_.contains(slot)) throw InputError("its pickle recalls a value that it never stored");
    stack_.push_back(memo_[slot]);
  }

  void mark() {
    if (std::ssize(marks_) == kMostMarks) throw InputError("its pickle is nested too deeply");
    marks_.push_back(std::ssize(stack_));
  }

  template <typename Kind>
  void push(Kind content) {
    stack_.push_back(&values_.emplace_back(PickledValue{std::move(content)}));
  }

  void expect_values(Index count) const {
    if (std::ssize(stack_) - (marks_.empty() ? 0 : marks_.back()) < count) {
      throw InputError("its pickle uses a value that it never made");
    }
  }

  PickledValue* top() const {
    expect_values(1);
    return stack_.back();
  }

  PickledValue* pop() { return pop_many(1).front(); }

  std::vector<PickledValue*> pop_many(Index count) {
    expect_values(count);
    std::vector<PickledValue*> popped(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  std::vector<PickledValue*> pop_to_mark() {
    if (marks_.empty()) throw InputError("its pickle closes a group that it never opened");
    std::vector<PickledValue*> popped = pop_many(std::ssize(stack_) - marks_.back());
    marks_.pop_back();
    return popped;
  }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw InputError("its pickle ends too early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view take_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  Index take_unsigned(Index bytes) {
    if (bytes > 8) throw InputError("its pickle has an integer of more than 64 bits");
    std::uint64_t value = 0;
    std::ranges::copy(take(bytes), reinterpret_cast<char*>(&value));
    return static_cast<Index>(value);
  }

  Index take_signed(Index bytes) {
    const Index value = take_unsigned(bytes);
    const Index unused_bits = 64 - 8 * bytes;
    return bytes == 0 ? 0 : value << unused_bits >> unused_bits;
  }

  std::string_view rest_;
  std::deque<PickledValue>& values_;
  std::vector<PickledValue*> stack_;
  std::vector<Index> marks_;  ///< The stack's height at each open mark.
  std::map<Index, PickledValue*> memo_;
};

}  // namespace

const PickledValue& PickledValue::operator[](std::string_view key) const {
  static const PickledValue none;
  const PickledValue* found = &none;
  for (const auto& [name, value] : items()) {
    if (name->text() == key) found = value;
  }
  return *found;
}

const std::vector<std::pair<PickledValue*, PickledValue*>>& PickledValue::items() const {
  static const PickledDict empty;
  const auto* dict = as<PickledDict>();
  return (dict != nullptr ? *dict : empty).items;
}

const std::vector<PickledValue*>& PickledValue::elements() const {
  static const PickledList empty;
  const auto* list = as<PickledList>();
  return (list != nullptr ? *list : empty).items;
}

std::string_view PickledValue::text() const {
  const auto* string = as<std::string_view>();
  return string != nullptr ? *string : "";
}

std::optional<double> PickledValue::number() const {
  if (const auto* integer = as<Index>()) return static_cast<double>(*integer);
  if (const auto* real = as<double>()) return *real;
  return std::nullopt;
}

Pickle::Pickle(std::string bytes)
    : bytes_(std::move(bytes)), root_(Unpickler(bytes_, values_).run()) {}

}  // namespace anygrid::interop
