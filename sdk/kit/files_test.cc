#include "geartrain/kit/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace geartrain {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

constexpr size_t kFileBytes = size_t{1} << 20;

// It looks old, so that a write shows however coarse the file system's clock is.
std::string FileOf(const char* name, char filling) {
  std::string path = ::testing::TempDir() + "/" + name;
  std::ofstream(path) << std::string(kFileBytes, filling);
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
  return path;
}

TEST(MappedFile, LostPagesAreAnErrorOnAnyThread) {
  const std::string path = FileOf("cut", 'a');
  const auto file = MappedFile::Open(path).value();
  const fs::file_time_type time = fs::last_write_time(path);
  fs::resize_file(path, 0);
  std::thread([&] { EXPECT_EQ(file->bytes().back(), 0); }).join();
  EXPECT_THAT(file->CheckUnchanged().message(), HasSubstr("changed while it was read"));
  // Now only the guard knows, as after a fault of the disk.
  fs::resize_file(path, kFileBytes);
  fs::last_write_time(path, time);
  EXPECT_EQ(file->CheckUnchanged(), LostPagesError());
}

TEST(MappedFile, AWriteInPlaceIsAnError) {
  const std::string path = FileOf("written", 'a');
  const auto file = MappedFile::Open(path).value();
  std::fstream(path, std::ios::in | std::ios::out) << "b";
  EXPECT_FALSE(file->CheckUnchanged().ok());
}

TEST(MappedFile, ANewModeOrAnotherFileUnderItsNameDoesNoHarm) {
  const std::string path = FileOf("replaced", 'a');
  const auto file = MappedFile::Open(path).value();
  fs::permissions(path, fs::perms::owner_read);
  fs::rename(FileOf("other", 'b'), path);
  EXPECT_EQ(file->bytes(), std::string(kFileBytes, 'a'));
  EXPECT_EQ(file->CheckUnchanged(), absl::OkStatus());
  fs::remove(path);
}

void ReadALostPageBesideAGuard() {
  std::signal(SIGBUS, [](int /*signal*/) { _exit(7); });
  const auto guarded = MappedFile::Open(FileOf("guarded", 'a')).value();
  const std::string path = FileOf("unguarded", 'a');
  void* data = mmap(nullptr, kFileBytes, PROT_READ, MAP_PRIVATE, open(path.c_str(), O_RDONLY), 0);
  fs::resize_file(path, 0);
  _exit(*static_cast<volatile char*>(data));
}

TEST(MappingGuard, LeavesOtherFaultsToTheProgramsHandler) {
  EXPECT_EXIT(ReadALostPageBesideAGuard(), ::testing::ExitedWithCode(7), "");
}

TEST(MappingGuard, GivesTheSignalBack) {
  const auto handler = [] {
    struct sigaction action{};
    sigaction(SIGBUS, nullptr, &action);
    return action.sa_handler;
  };
  const auto before = handler();
  auto file = MappedFile::Open(FileOf("brief", 'a')).value();
  EXPECT_NE(handler(), before);
  file.reset();
  EXPECT_EQ(handler(), before);
}

}  // namespace
}  // namespace geartrain
