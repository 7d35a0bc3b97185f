#include "plugins/pt2/file/pickle_scan.h"

#include <cstddef>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_cat.h"

namespace geartrain::pt2 {
namespace {

// A tensor takes about 40 opcodes, and each may make an object.
constexpr size_t kMaxOpcodes = 2'000'000;
constexpr size_t kMaxTextBytes = 256;

// The opcodes have the names that Python's pickletools gives them.
class PickleScanner {
 public:
  explicit PickleScanner(std::string_view bytes) : rest_(bytes) { pickle_.objects.emplace_back(); }

  Pickle Run() {
    for (size_t count = 0; count < kMaxOpcodes; ++count) {
      const char opcode = Take(1)[0];
      if (opcode == '.') {  // STOP
        pickle_.root = Pop();
        return std::move(pickle_);
      }
      if (!ReadAtom(opcode) && !ReadContainer(opcode) && !ReadCall(opcode) && !ReadMemo(opcode))
        throw std::runtime_error(absl::StrCat("has the opcode ", static_cast<uint8_t>(opcode)));
    }
    throw std::runtime_error(absl::StrCat("has more than ", kMaxOpcodes, " opcodes"));
  }

 private:
  std::string_view Take(uint64_t count) {
    if (count > rest_.size()) throw std::runtime_error("is cut off");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  uint64_t Number(size_t bytes) {
    const std::string_view digits = Take(bytes);
    uint64_t number = 0;
    while (bytes-- > 0) number = number << 8 | static_cast<uint8_t>(digits[bytes]);
    return number;
  }

  std::string_view Line() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }

  uint32_t Top() const {
    if (stack_.empty()) throw std::runtime_error("takes from an empty stack");
    return stack_.back();
  }

  uint32_t Pop() {
    const uint32_t top = Top();
    stack_.pop_back();
    return top;
  }

  std::vector<uint32_t> PopMany(size_t count) {
    if (count > stack_.size()) throw std::runtime_error("takes from an empty stack");
    std::vector<uint32_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<uint32_t> PopToMark() {
    if (marks_.empty()) throw std::runtime_error("lacks a mark");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return PopMany(stack_.size() - mark);
  }

  bool Push(Pickled object) {
    stack_.push_back(pickle_.objects.size());
    pickle_.objects.push_back(std::move(object));
    return true;
  }

  bool PushText(std::string_view text) {
    return Push({std::string(text.substr(0, kMaxTextBytes))});
  }

  bool Skip(uint64_t count) {
    Take(count);
    return Push({});
  }

  bool Extend(std::vector<uint32_t> Pickled::* list, const std::vector<uint32_t>& more) {
    std::vector<uint32_t>& all = pickle_.objects[Top()].*list;
    all.insert(all.end(), more.begin(), more.end());
    return true;
  }

  bool ReadAtom(char opcode) {
    switch (opcode) {
      case 'N':     // NONE
      case '\x88':  // NEWTRUE
      case '\x89':  // NEWFALSE
        return Skip(0);
      case 'G':  // BINFLOAT
        return Skip(8);
      case 'K':  // BININT1
        return PushText(absl::StrCat(Number(1)));
      case 'M':  // BININT2
        return PushText(absl::StrCat(Number(2)));
      case 'J':  // BININT
        return PushText(absl::StrCat(static_cast<int32_t>(Number(4))));
      case '\x8a':  // LONG1
      case 'C':     // SHORT_BINBYTES
        return Skip(Number(1));
      case '\x8b':  // LONG4
      case 'B':     // BINBYTES
        return Skip(Number(4));
      case '\x8e':  // BINBYTES8
      case '\x96':  // BYTEARRAY8
        return Skip(Number(8));
      case '\x8c':  // SHORT_BINUNICODE
        return PushText(Take(Number(1)));
      case 'X':  // BINUNICODE
        return PushText(Take(Number(4)));
      case '\x8d':  // BINUNICODE8
        return PushText(Take(Number(8)));
      default:
        return false;
    }
  }

  bool ReadContainer(char opcode) {
    switch (opcode) {
      case ')':     // EMPTY_TUPLE
      case ']':     // EMPTY_LIST
      case '}':     // EMPTY_DICT
      case '\x8f':  // EMPTY_SET
        return Push({});
      case '\x85':  // TUPLE1
      case '\x86':  // TUPLE2
      case '\x87':  // TUPLE3
        return Push({.items = PopMany(opcode - '\x84')});
      case 't':     // TUPLE
      case '\x91':  // FROZENSET
        return Push({.items = PopToMark()});
      case 'a':  // APPEND
        return Extend(&Pickled::items, PopMany(1));
      case 'e':     // APPENDS
      case '\x90':  // ADDITEMS
        return Extend(&Pickled::items, PopToMark());
      case 's':  // SETITEM
        return Extend(&Pickled::entries, PopMany(2));
      case 'u':  // SETITEMS
        return Extend(&Pickled::entries, PopToMark());
      default:
        return false;
    }
  }

  bool ReadCall(char opcode) {
    switch (opcode) {
      case 'c':  // GLOBAL
        Line();
        return PushText(Line());
      case '\x93':  // STACK_GLOBAL
        return Push({pickle_.objects[PopMany(2)[1]].text});
      case 'Q':  // BINPERSID
        return Push({.arguments = Pop()});
      case 'R':       // REDUCE
      case '\x81':    // NEWOBJ
      case '\x92': {  // NEWOBJ_EX
        const std::vector<uint32_t> parts = PopMany(opcode == '\x92' ? 3 : 2);
        return Push({.maker = parts[0], .arguments = parts[1]});
      }
      case 'b': {  // BUILD
        const uint32_t state = Pop();
        pickle_.objects[Top()].state = state;
        return true;
      }
      default:
        return false;
    }
  }

  bool ReadMemo(char opcode) {
    switch (opcode) {
      case '\x80':  // PROTO
      case '\x95':  // FRAME
        Take(opcode == '\x80' ? 1 : 8);
        return true;
      case '(':  // MARK
        marks_.push_back(stack_.size());
        return true;
      case '0':  // POP
        Pop();
        return true;
      case '1':  // POP_MARK
        PopToMark();
        return true;
      case 'q':       // BINPUT
      case 'r':       // LONG_BINPUT
      case '\x94': {  // MEMOIZE
        const uint64_t key = opcode == '\x94' ? memo_.size() : Number(opcode == 'q' ? 1 : 4);
        memo_[key] = Top();
        return true;
      }
      case 'h':    // BINGET
      case 'j': {  // LONG_BINGET
        const auto found = memo_.find(Number(opcode == 'h' ? 1 : 4));
        if (found == memo_.end()) throw std::runtime_error("recalls an object that it never kept");
        stack_.push_back(found->second);
        return true;
      }
      default:
        return false;
    }
  }

  std::string_view rest_;
  Pickle pickle_;
  std::vector<uint32_t> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, uint32_t> memo_;
};

}  // namespace

absl::StatusOr<Pickle> ScanPickle(std::string_view bytes) {
  try {
    return PickleScanner(bytes).Run();
  } catch (const std::runtime_error& error) {
    return absl::DataLossError(absl::StrCat("its pickle ", error.what()));
  }
}

}  // namespace geartrain::pt2
