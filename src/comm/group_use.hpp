#pragma once

namespace anygrid {

/// What a group carries. A pipeline's messages are started long before their peers are ready.
/// In an all-to-all group, any two ranks may first exchange something in any step.
enum class GroupUse { bulk, pipeline, all_to_all };

}  // namespace anygrid
