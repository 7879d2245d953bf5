#pragma once

#include <array>
#include <cmath>
#include <string>

#include "curve.hpp"

namespace anygrid {

inline constexpr std::array kTimeKinds = {"compute", "TP", "DP", "pipeline", "saving", "CP", "EP"};

struct JobStart {
  Index step = 0;    ///< Its first.
  std::string grid;  ///< This and the time are empty in the first release's logs.
  std::string time;
};

struct LossSpike {
  Index first_step = 0;
  CurvePoint peak;
  double rise = 0;  ///< Over the recent mean, as a factor.
};

/// What a report shows of a run's metrics.jsonl.
struct RunHistory {
  std::string name;
  CurvePoint last{0, NAN};  ///< The last step, and the last loss that there was.
  double tokens = NAN;
  Curve loss;
  Curve skipped;
  Curve gradient_norm;
  Curve rate;
  Curve speed;
  Curve balance_loss;
  Curve busiest_expert_share;
  std::map<std::string, Curve> validation;  ///< By dataset.
  std::array<Curve, kTimeKinds.size()> seconds;
  std::vector<JobStart> jobs;
  std::vector<LossSpike> spikes;  ///< The few largest, by step.
  Index damaged_lines = 0;
};

/// `run` is as for find_metrics(). Throws InputError if it has no row.
RunHistory read_history(const std::string& run);

}  // namespace anygrid
