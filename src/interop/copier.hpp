#pragma once

#include <span>
#include <string>

#include "anygrid/interop/convert.hpp"

namespace anygrid::interop {

/// Streams a model's parameters, and shows how far it has come.
class Copier {
 public:
  Copier(const StoredModel& source, Console& console)
      : source_(source), console_(console), total_(source.table().element_count()) {}
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier() { console_.clear_progress(); }

  void copy(Index parameter, const StoredModel::Consumer& consume) {
    source_.stream(parameter, [&](Index first, std::span<const float> values) {
      consume(first, values);
      done_ += std::ssize(values);
      console_.show_progress(static_cast<double>(done_) / static_cast<double>(total_),
                             source_.table()[parameter].name);
    });
  }

 private:
  const StoredModel& source_;
  Console& console_;
  Index total_;
  Index done_ = 0;
};

}  // namespace anygrid::interop
