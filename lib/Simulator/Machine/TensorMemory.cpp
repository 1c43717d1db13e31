#include "Machine/TensorMemory.h"

namespace raddle::sim {

void TensorMemory::reset() {
  allocated = 0;
  permitted = columns;
}

uint32_t TensorMemory::unitsOf(uint32_t column, uint32_t count) {
  return (2U << (column + count - 1) / leastColumns) -
         (1U << column / leastColumns);
}

std::optional<uint32_t> TensorMemory::allocate(uint32_t count) {
  words.resize(size_t(lanes) * columns);
  cells.resize(size_t(lanes / groupLanes) * columns);
  for (uint32_t first = 0; first < columns; first += count) {
    if (allocated & unitsOf(first, count))
      continue;
    allocated |= unitsOf(first, count);
    std::fill_n(column(first), count * lanes, ~0U);
    for (uint32_t lane = 0; lane < lanes; lane += groupLanes)
      std::fill_n(&cell(lane, first), count, Cell());
    return first;
  }
  return std::nullopt;
}

bool TensorMemory::free(uint32_t column, uint32_t count) {
  if (column % leastColumns || !contains({0, lanes, column, count}))
    return false;
  allocated &= ~unitsOf(column, count);
  return true;
}

bool TensorMemory::contains(TensorArea area) const {
  return area.lane + area.lanes <= lanes && area.column < columns &&
         area.columns <= columns - area.column &&
         !(unitsOf(area.column, area.columns) & ~allocated);
}

} // namespace raddle::sim
