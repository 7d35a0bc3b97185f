// A server loop whose threads share one model, and so one copy of its weights and plans.
//
//   server MODEL.pt2 THREADS [SIZE...] < requests
//
// The model takes one float32 tensor of the shape [rows, SIZE...]. A request is a line with its
// numbers. An answer is the request's number and the model's first result; they come in any order.
#include <geartrain/geartrain.h>

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

std::string TakeMessage(gt_status* status) {
  const std::string message = gt_status_message(status);
  gt_status_free(status);
  return "error: " + message;
}

std::string Text(const gt_tensor& tensor) {
  if (tensor.dtype != GT_F32 && tensor.dtype != GT_I64) return "error: the result has another type";
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor.rank; ++axis) count *= tensor.shape[axis];
  std::ostringstream text;
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) text << ' ';
    if (tensor.dtype == GT_F32) text << static_cast<const float*>(tensor.data)[i];
    if (tensor.dtype == GT_I64) text << static_cast<const int64_t*>(tensor.data)[i];
  }
  return text.str();
}

class Server {
 public:
  Server(gt_model* model, std::vector<int64_t> row_shape)
      : model_(model), row_shape_(std::move(row_shape)) {}

  void Serve() {
    std::string request;
    while (const int64_t number = Receive(request)) {
      const std::string answer = Answer(request);
      const std::scoped_lock lock(output_mutex_);
      std::cout << number << ": " << answer << '\n' << std::flush;
    }
  }

 private:
  // Gives the request's number, or 0 when there are no more.
  int64_t Receive(std::string& request) {
    const std::scoped_lock lock(input_mutex_);
    return std::getline(std::cin, request) ? ++received_ : 0;
  }

  // No lock is held here: any number of threads may run one model.
  std::string Answer(const std::string& request) const {
    std::istringstream text(request);
    std::vector<float> numbers(std::istream_iterator<float>(text), {});
    std::vector<int64_t> shape = {static_cast<int64_t>(numbers.size())};
    for (const int64_t size : row_shape_) {
      if (size < 1 || shape[0] % size != 0) return "error: these are no whole rows";
      shape[0] /= size;
      shape.push_back(size);
    }
    if (!text.eof()) return "error: these are no numbers";

    gt_tensor input = {};
    input.data = numbers.data();
    input.shape = shape.data();
    input.rank = static_cast<int32_t>(shape.size());
    input.dtype = GT_F32;
    std::vector<gt_tensor> results(gt_model_output_count(model_));
    if (gt_status* status = gt_model_run(model_, &input, 1, results.data(), results.size()))
      return TakeMessage(status);
    const std::string answer = results.empty() ? "" : Text(results[0]);
    for (gt_tensor& result : results) gt_tensor_free(&result);
    return answer;
  }

  gt_model* model_;
  std::vector<int64_t> row_shape_;
  std::mutex input_mutex_;
  std::mutex output_mutex_;
  int64_t received_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  const int64_t thread_count = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (thread_count < 1 || thread_count > 1024) {
    std::cerr << "usage: server MODEL.pt2 THREADS [SIZE...]\n";
    return 2;
  }
  std::vector<int64_t> row_shape;
  for (int i = 3; i < argc; ++i) row_shape.push_back(std::strtol(argv[i], nullptr, 10));

  gt_options options = {};
  options.struct_size = sizeof(options);
  // The requests already keep the cores busy, and no request should wait for a compiler.
  options.threads = 1;
  options.config = R"({"shape_handling": [{"type": "BATCHSIZE", "gears": [1, 4, 16]}],
                       "compile_gears_ahead": true})";
  gt_model* model = nullptr;
  if (gt_status* status = gt_model_load(argv[1], &options, &model)) {
    std::cerr << TakeMessage(status) << '\n';
    return 1;
  }

  // Otherwise reading would flush the output, outside its lock.
  std::cin.tie(nullptr);
  Server server(model, std::move(row_shape));
  std::vector<std::thread> threads(thread_count);
  for (std::thread& thread : threads) thread = std::thread(&Server::Serve, &server);
  for (std::thread& thread : threads) thread.join();
  gt_model_free(model);
}
