#pragma once

#include <vector>

namespace lathe {

// A codebook. Each entry has `span` digits, which are places in its format's list of magnitudes.
struct Grid {
  int span = 0;
  std::vector<int> digits;
};

Grid Iq1Grid();
Grid Iq2XxsGrid();
Grid Iq2XsGrid();
Grid Iq2SGrid();
Grid Iq3XxsGrid();
Grid Iq3SGrid();

}  // namespace lathe
