#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

/// The widths and speeds of links, with the codes that each interface has for them.
namespace verbatim {

struct LinkWidth {
  uint8_t lanes;
  uint8_t code;  ///< In PortInfo and in verbs.
};

struct LinkSpeed {
  std::string_view name;
  uint16_t lane_rate;  ///< As rates are quoted, in units of 100 Mb/s.
  uint8_t code;        ///< In PortInfo, which has a second field for FDR and later.
  uint8_t extended_code;
  uint8_t verbs_code;
};

inline constexpr std::array<LinkWidth, 5> kLinkWidths{{{1, 1}, {2, 16}, {4, 2}, {8, 4}, {12, 8}}};
inline constexpr std::array<LinkSpeed, 8> kLinkSpeeds{{{"SDR", 25, 1, 0, 1},
                                                       {"DDR", 50, 2, 0, 2},
                                                       {"QDR", 100, 4, 0, 4},
                                                       {"FDR10", 100, 4, 0, 8},
                                                       {"FDR", 140, 4, 1, 16},
                                                       {"EDR", 250, 4, 2, 32},
                                                       {"HDR", 500, 4, 4, 64},
                                                       {"NDR", 1000, 4, 8, 128}}};

/// Places in the two tables.
struct LinkRate {
  uint8_t width_index;
  uint8_t speed_index;

  const LinkWidth& width() const { return kLinkWidths[width_index]; }
  const LinkSpeed& speed() const { return kLinkSpeeds[speed_index]; }
  /// In units of 100 Mb/s.
  uint32_t total() const { return width().lanes * speed().lane_rate; }
  bool operator==(const LinkRate&) const = default;
};
inline constexpr LinkRate k4xEdr{2, 5};

/// The rate that each code of a path record stands for, in units of 100 Mb/s.
inline constexpr std::array<uint16_t, 25> kPathRates{
    0,    0,    25,  100,  300,  50,   200, 400, 600,  800,  1200, 140,  560,
    1120, 1680, 250, 1000, 2000, 3000, 280, 500, 4000, 6000, 8000, 12000};

inline uint8_t path_rate_code(uint32_t rate) {
  return std::find(kPathRates.begin(), kPathRates.end(), rate) - kPathRates.begin();
}

}  // namespace verbatim
