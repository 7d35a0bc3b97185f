// A thread that gives back idle memory. It exists only while there is some to watch.
#ifndef API_MODEL_SWEEPER_H_
#define API_MODEL_SWEEPER_H_

#include <memory>

namespace geartrain {

class Swept {
 public:
  virtual ~Swept() = default;
  // Gives whether there is still something to watch.
  virtual bool Sweep() = 0;
};

// Sweeps every two seconds, until there is nothing to watch or the process forks. False if there is
// no memory or thread for that.
bool KeepSweeping(std::weak_ptr<Swept> swept) noexcept;

}  // namespace geartrain

#endif  // API_MODEL_SWEEPER_H_
