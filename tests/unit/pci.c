#include "host/pci.h"

#include "unit/files.h"

#define CARD "/sys/bus/pci/devices/0000:0a:00.0/"
#define BAR0 "0x00000000fb000000 0x00000000fbffffff 0x0000000000040200\n"
#define SMALL_BAR1 "0x00000000d0000000 0x00000000dfffffff 0x000000000014220c\n"
#define LARGE_BAR1 "0x0000007800000000 0x0000007bffffffff 0x000000000014220c\n"

static char text[256];

static bool obstacle(const char *root)
{
	return gb_pci_peer_obstacle(root, "0000:0A:00.0", 12 * GiB, text, sizeof(text));
}

UNIT_CASE(a_small_bar1_is_named)
{
	write_text("small" CARD "resource", BAR0 SMALL_BAR1);
	assert_true(obstacle("small"));
	assert_non_null(strstr(text, "BAR1 is 256"));
	assert_null(strstr(text, "IOMMU"));

	write_text("small" CARD "iommu_group/type", "DMA\n");
	assert_true(obstacle("small"));
	assert_non_null(strstr(text, "BAR), and the IOMMU"));
}

UNIT_CASE(only_a_translating_iommu_is_named)
{
	write_text("large" CARD "resource", BAR0 LARGE_BAR1);
	assert_false(obstacle("large"));
	write_text("large" CARD "iommu_group/type", "identity\n");
	assert_false(obstacle("large"));
	write_text("large" CARD "iommu_group/type", "DMA-FQ\n");
	assert_true(obstacle("large"));
	assert_null(strstr(text, "BAR1"));
}

UNIT_CASE(what_cannot_be_read_is_not_blamed)
{
	assert_false(obstacle("absent"));
	write_text("short" CARD "resource", BAR0);
	assert_false(obstacle("short"));
	write_text("short" CARD "resource", BAR0 "rubbish\n");
	assert_false(obstacle("short"));
}

UNIT_CASE(any_enabled_connector_is_a_display)
{
	write_text("desk" CARD "drm/card1/card1-DP-1/enabled", "disabled\n");
	assert_false(gb_pci_drives_display("desk", "0000:0A:00.0"));
	write_text("desk" CARD "drm/card1/card1-HDMI-A-1/enabled", "enabled\n");
	assert_true(gb_pci_drives_display("desk", "0000:0A:00.0"));
	assert_false(gb_pci_drives_display("desk", "0000:0B:00.0"));
}

UNIT_CASE(what_is_idle_depends_on_the_card_and_its_slot)
{
	assert_int_equal(gb_pci_idle_speed("link", "0000:0A:00.0"), (size_t)4e9);
	write_text("link" CARD "max_link_speed", "16.0 GT/s PCIe\n");
	write_text("link" CARD "max_link_width", "16\n");
	assert_int_equal(gb_pci_idle_speed("link", "0000:0A:00.0"), (size_t)8e9);
	write_text("link" CARD "../max_link_speed", "8.0 GT/s PCIe\n");
	write_text("link" CARD "../max_link_width", "4\n");
	assert_int_equal(gb_pci_idle_speed("link", "0000:0A:00.0"), (size_t)1970e6);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_small_bar1_is_named),
	cmocka_unit_test(only_a_translating_iommu_is_named),
	cmocka_unit_test(what_cannot_be_read_is_not_blamed),
	cmocka_unit_test(any_enabled_connector_is_a_display),
	cmocka_unit_test(what_is_idle_depends_on_the_card_and_its_slot),
};

UNIT_MAIN(cases)
