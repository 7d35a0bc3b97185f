// The reports on timed runs.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "api/c_api/json.h"
#include "api/c_api/reports.h"

namespace geartrain {
namespace {

double MedianSeconds(const Profile& profile, size_t step) {
  std::vector<int64_t> times;
  times.reserve(profile.runs.size());
  for (const std::vector<int64_t>& run : profile.runs) times.push_back(run[step + 1] - run[step]);
  const auto middle = times.begin() + std::ssize(times) / 2;
  std::ranges::nth_element(times, middle);
  return static_cast<double>(*middle) * 1e-9;
}

class Trace {
 public:
  explicit Trace(const Profile& profile) : profile_(profile), origin_(profile.runs[0][0]) {}

  std::string Write() && {
    events_.push_back(
        {{"name", "process_name"}, {"ph", "M"}, {"pid", 1}, {"args", {{"name", "geartrain"}}}});
    NameRow(kCallerRow, "caller");
    for (const std::vector<int64_t>& run : profile_.runs) {
      events_.push_back(Event("run", kCallerRow, run.front(), run.back()));
      for (size_t step = 0; step + 1 < run.size(); ++step) {
        AddStep(step, kCallerRow, run[step], run[step + 1]);
        if (const size_t end = profile_.plan->step_infos[step].end; end > 0)
          AddFlight(step, run[step], run[end + 1]);
      }
    }
    for (const TraceSpan& span : profile_.helpers) AddHelper(span);
    return Dump({{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events_)}});
  }

 private:
  static constexpr size_t kCallerRow = 1;

  void NameRow(size_t row, const std::string& name) {
    events_.push_back({{"name", "thread_name"},
                       {"ph", "M"},
                       {"pid", 1},
                       {"tid", row},
                       {"args", {{"name", name}}}});
  }

  Json Event(const char* name, size_t row, int64_t begin, int64_t end) const {
    return {{"name", name},
            {"ph", "X"},
            {"pid", 1},
            {"tid", row},
            {"ts", static_cast<double>(begin - origin_) * 1e-3},
            {"dur", static_cast<double>(end - begin) * 1e-3}};
  }

  // A nanosecond short, or rounding could make neighbours overlap, which viewers refuse to draw.
  void AddStep(size_t step, size_t row, int64_t begin, int64_t end) {
    const StepInfo& info = profile_.plan->step_infos[step];
    Json& event = events_.emplace_back(
        Event(profile_.plan->steps[step].kernel.name(), row, begin, std::max(begin, end - 1)));
    event["cat"] = info.device->backend();
    event["args"] = WithSource({{"step", step}, {"shape", info.result.text(",")}}, info.source);
  }

  // Collectives overlap each other, which only asynchronous events may do.
  void AddFlight(size_t step, int64_t begin, int64_t end) {
    const size_t id = events_.size();
    for (const auto& [phase, time] : {std::pair("b", begin), {"e", end}}) {
      Json& event = events_.emplace_back(Event("in flight", kCallerRow, time, time));
      event.erase("dur");
      event.update(
          {{"ph", phase}, {"cat", "communication"}, {"id", id}, {"args", {{"step", step}}}});
    }
  }

  // A span that lies in no step was another model's.
  void AddHelper(const TraceSpan& span) {
    const auto ends_later = [&](const std::vector<int64_t>& run) {
      return run.back() > span.begin;
    };
    const auto run = std::ranges::find_if(profile_.runs, ends_later);
    if (run == profile_.runs.end() || span.begin < run->front()) return;
    const auto [row, is_new] = rows_.try_emplace(span.thread, kCallerRow + 1 + rows_.size());
    if (is_new) NameRow(row->second, "worker " + std::to_string(rows_.size()));
    AddStep(std::ranges::upper_bound(*run, span.begin) - run->begin() - 1, row->second, span.begin,
            span.end);
  }

  const Profile& profile_;
  int64_t origin_;
  std::map<int64_t, size_t> rows_;
  Json events_ = Json::array();
};

}  // namespace

std::string ProfileReport(const Profile& profile) {
  Json steps = Json::array();
  for (size_t i = 0; i < profile.plan->steps.size(); ++i) {
    const Kernel& kernel = profile.plan->steps[i].kernel;
    const StepInfo& info = profile.plan->step_infos[i];
    const SkippedWork& skipped = profile.skipped[i];
    const auto bytes = static_cast<int64_t>(info.bytes);
    steps.push_back(
        WithSource({{"index", i},
                    {"op", info.op},
                    {"kernel", kernel.name()},
                    {"backend", info.device->backend()},
                    {"fallback", info.fallback},
                    {"shape", info.result.text(",")},
                    {"flops", kernel.flops() - skipped.flops},
                    {"bytes", bytes - std::min(bytes, static_cast<int64_t>(skipped.bytes))},
                    {"seconds", MedianSeconds(profile, i)}},
                   info.source));
  }
  return Dump({{"steps", std::move(steps)}});
}

std::string CeilingsReport(const gt_ceilings& ceilings) {
  return Dump({{"flops_per_second", ceilings.flops_per_second},
               {"bfloat16_flops_per_second", ceilings.bfloat16_flops_per_second},
               {"int8_flops_per_second", ceilings.int8_flops_per_second},
               {"bytes_per_second", ceilings.bytes_per_second}});
}

std::string TraceReport(const Profile& profile) { return Trace(profile).Write(); }

}  // namespace geartrain
