// geartrain.h: training.
#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "api/c_api/boundary.h"
#include "api/c_api/json.h"
#include "api/config/rank_config.h"
#include "api/pack/packed_settings.h"
#include "api/train/evaluator.h"
#include "api/train/trainer.h"
#include "core/base/status.h"
#include "geartrain/geartrain.h"

struct gt_trainer {
  gt_model model;
  geartrain::Trainer trainer;
};

namespace geartrain {

extern "C" {

GT_EXPORT gt_status* gt_trainer_create(const char* path, const gt_options* options,
                                       gt_trainer** trainer) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(path != nullptr && trainer != nullptr,
               "the path or the pointer that receives the trainer is null");
    GT_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model,
                        LoadModel(path, options, /*training=*/true));
    absl::StatusOr<Trainer> created = Trainer::Create(model);
    GT_RETURN_IF_ERROR(Annotate(created.status(), path));
    *trainer = new gt_trainer{{model}, *std::move(created)};
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_trainer_free(gt_trainer* trainer) { delete trainer; }

GT_EXPORT gt_model* gt_trainer_model(gt_trainer* trainer) {
  return trainer != nullptr ? &trainer->model : nullptr;
}

GT_EXPORT gt_status* gt_trainer_describe(const gt_trainer* trainer, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_REQUIRE(trainer != nullptr, "the trainer is null");
    const Model& model = trainer->trainer.model();
    Json weights = Json::array();
    for (const StateDict::Entry& entry : model.training()->state_dict.entries) {
      Json& weight = weights.emplace_back(TensorJson(entry.key, entry.type));
      weight["stored_as"] = entry.node;
      weight["trained"] = model.training()->trained.contains(entry.node);
    }
    GT_ASSIGN_OR_RETURN(const int64_t updates, trainer->trainer.updates());
    const Team* team = model.team();
    const auto sharers = static_cast<int32_t>(RanksPerPart(model.config()));
    const Group parts = {team != nullptr ? team->group().size / sharers : 1,
                         sharers / model.config().pp_size()};
    return Dump({{"weights", std::move(weights)},
                 {"gradients", model.training()->gradients},
                 {"has_optimizer", model.config().has_optimizer()},
                 {"batch_count", parts.size},
                 {"batch_index", team != nullptr ? parts.MemberOf(team->world().rank()) : 0},
                 {"updates", updates}});
  });
}

GT_EXPORT gt_status* gt_trainer_step(gt_trainer* trainer, const gt_tensor* inputs,
                                     size_t input_count, gt_training_step* step) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(trainer != nullptr && (inputs != nullptr || input_count == 0),
               "the trainer or the inputs are null");
    GT_REQUIRE(step == nullptr || step->struct_size >= sizeof(size_t),
               "gt_training_step.struct_size is not set");
    GT_ASSIGN_OR_RETURN(gt_training_step made, trainer->trainer.Step({inputs, input_count}));
    if (step == nullptr) return absl::OkStatus();
    made.struct_size = step->struct_size;
    std::memcpy(step, &made, std::min(made.struct_size, sizeof(made)));
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_trainer_gradients(gt_trainer* trainer, const gt_tensor* inputs,
                                          size_t input_count, gt_tensor* outputs,
                                          size_t output_count) {
  return Guarded([&] {
    GT_REQUIRE(trainer != nullptr && (inputs != nullptr || input_count == 0) && outputs != nullptr,
               "the trainer, the inputs or the outputs are null");
    return trainer->trainer.Gradients({inputs, input_count}, {outputs, output_count});
  });
}

GT_EXPORT gt_status* gt_trainer_set_learning_rate(gt_trainer* trainer, int32_t group, double rate) {
  return Guarded([&] {
    GT_REQUIRE(trainer != nullptr, "the trainer is null");
    return trainer->trainer.SetLearningRate(
        group == GT_NO_GROUP ? std::nullopt : std::optional(group), rate);
  });
}

GT_EXPORT gt_status* gt_trainer_get_weight(const gt_trainer* trainer, const char* name,
                                           gt_tensor* weight) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(trainer != nullptr && name != nullptr && weight != nullptr,
               "the trainer, the name or the weight is null");
    GT_ASSIGN_OR_RETURN(*weight, trainer->trainer.GetWeight(name));
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_trainer_set_weight(gt_trainer* trainer, const char* name,
                                           const gt_tensor* weight) {
  return Guarded([&] {
    GT_REQUIRE(trainer != nullptr && name != nullptr && weight != nullptr,
               "the trainer, the name or the weight is null");
    return trainer->trainer.SetWeight(name, *weight);
  });
}

GT_EXPORT gt_status* gt_trainer_claim(gt_trainer* trainer, const char* folder,
                                      int32_t* has_checkpoint) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(trainer != nullptr && folder != nullptr, "the trainer or the folder is null");
    GT_ASSIGN_OR_RETURN(const bool found, trainer->trainer.Claim(folder));
    if (has_checkpoint != nullptr) *has_checkpoint = found ? 1 : 0;
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_trainer_save(const gt_trainer* trainer, const char* folder,
                                     const char* position) {
  return gt_trainer_save_with(trainer, folder, position, 0);
}

GT_EXPORT gt_status* gt_trainer_save_with(const gt_trainer* trainer, const char* folder,
                                          const char* position, uint32_t flags) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(trainer != nullptr && folder != nullptr, "the trainer or the folder is null");
    GT_REQUIRE(flags <= (GT_SAVE_TRAINED_ONLY | GT_SAVE_IN_BACKGROUND), "a flag is unknown");
    return trainer->trainer.Save(folder, position != nullptr ? position : "null", flags);
  });
}

GT_EXPORT gt_status* gt_trainer_finish_save(const gt_trainer* trainer) {
  return Guarded([&] {
    GT_REQUIRE(trainer != nullptr, "the trainer is null");
    return trainer->trainer.FinishSave();
  });
}

GT_EXPORT gt_status* gt_trainer_evaluator(const gt_trainer* trainer, const char* path,
                                          const char* prefix, const char* config,
                                          gt_model** model) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(trainer != nullptr && path != nullptr && model != nullptr,
               "the trainer, the path or the pointer that receives the model is null");
    GT_REQUIRE(!IsPackedFile(path), path,
               ": a packed file has lost the names of its weights; give the .pt2 file");
    GT_ASSIGN_OR_RETURN(std::unique_ptr<Model> loaded,
                        LoadEvaluator(trainer->model.model, path, prefix != nullptr ? prefix : "",
                                      config != nullptr ? config : ""));
    *model = new gt_model{std::move(loaded)};
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_trainer_load(gt_trainer* trainer, const char* folder, char** position) {
  return GiveText(position, [&]() -> Text {
    GT_REQUIRE(trainer != nullptr && folder != nullptr, "the trainer or the folder is null");
    return trainer->trainer.Load(folder);
  });
}

}  // extern "C"
}  // namespace geartrain
