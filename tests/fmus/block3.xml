<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="3.0" modelName="block" instantiationToken="{block}" variableNamingConvention="structured">
  <CoSimulation modelIdentifier="block" canBeInstantiatedOnlyOncePerProcess="false"/>
  <TypeDefinitions>
    <EnumerationType name="Mode"><Item name="closed" value="1"/><Item name="open" value="2"/></EnumerationType>
  </TypeDefinitions>
  <DefaultExperiment startTime="100" tolerance="1e-7"/>
  <ModelVariables>
    <Float64 name="duty" valueReference="0" causality="input" start="0"/>
    <Float64 name="gain" valueReference="1" causality="parameter" variability="fixed" start="100"/>
    <Float64 name="temp" valueReference="2" causality="output" initial="exact" start="20"/>
    <Float64 name="der(temp)" valueReference="3"/>
    <Float64 name="wall.layer[1].temp" valueReference="4"><Alias name="wall_temp"/></Float64>
    <Float64 name="ambient" valueReference="5" causality="parameter" variability="tunable" start="20"/>
    <Float64 name="trigger" valueReference="6" causality="parameter" variability="fixed" start="0"/>
    <Boolean name="fan" valueReference="7" causality="input" start="false"/>
    <Boolean name="is_hot" valueReference="8"/>
    <UInt8 name="stage" valueReference="9" causality="input" start="1"/>
    <Int16 name="step_count" valueReference="10"/>
    <Enumeration name="mode" valueReference="11" causality="parameter" variability="fixed" declaredType="Mode" start="1"/>
    <Int32 name="fault" valueReference="12" causality="parameter" variability="fixed" start="0"/>
    <String name="label" valueReference="13" causality="parameter" variability="fixed"><Start value="block"/></String>
    <Float32 name="sensor" valueReference="14"/>
    <UInt64 name="size" valueReference="15" causality="structuralParameter" variability="fixed" start="2"/>
    <Float64 name="time" valueReference="16" causality="independent"/>
    <Float64 name="weights" valueReference="17" causality="parameter" variability="fixed" start="1 0 0 1">
      <Dimension start="2"/><Dimension valueReference="15"/>
    </Float64>
    <Float64 name="heat" valueReference="21"><Dimension start="2"/></Float64>
  </ModelVariables>
  <ModelStructure>
    <Output valueReference="2"/>
  </ModelStructure>
</fmiModelDescription>
